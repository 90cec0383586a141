// The reference BLAS's checks of a GEMM's arguments, and its ways to report them.

#define EXPORTED __attribute__((weak, visibility("default")))

const tw_library* LIBRARY(void);

// These are the program's, or its BLAS's. Where there are none, a wrong call only returns.
EXPORTED void xerbla_(const char* routine, const int* position, size_t routine_length);
EXPORTED void cblas_xerbla(int position, const char* routine, const char* format, ...);
EXPORTED extern int RowMajorStrg, CBLAS_CallFromC;

enum { ROW_MAJOR = 101, COLUMN_MAJOR = 102, PLAIN = 111, TRANSPOSED = 112, CONJUGATED = 113 };

// As Fortran has it: column-major.
typedef struct {
    int a_form, b_form, m, n, k, lda, ldb, ldc;
    const void *a, *b;
    void* c;
} Product;

static int form_of(char letter) {
    return (letter | 32) == 'n' ? PLAIN : (letter | 32) == 't' || (letter | 32) == 'c' ? TRANSPOSED : 0;
}
static int is_form(int form) { return form >= PLAIN && form <= CONJUGATED; }
static int is_short(int leading, int rows) { return leading < 1 || leading < rows; }

// The place of the first wrong argument among Fortran's, or 0.
static int first_wrong(const Product* p) {
    if (!is_form(p->a_form)) return 1;
    if (!is_form(p->b_form)) return 2;
    if (p->m < 0) return 3;
    if (p->n < 0) return 4;
    if (p->k < 0) return 5;
    if (is_short(p->lda, p->a_form == PLAIN ? p->m : p->k)) return 8;
    if (is_short(p->ldb, p->b_form == PLAIN ? p->k : p->n)) return 10;
    return is_short(p->ldc, p->m) ? 13 : 0;
}

static int passes(const Product* product, const char* routine) {
    const int position = first_wrong(product);
    if (position && xerbla_) xerbla_(routine, &position, strlen(routine));
    return !position;
}

// Netlib's handlers read these two to name the argument as the C caller knows it.
static void mark_call_from_c(int is_from_c, int is_row_major) {
    if (&CBLAS_CallFromC) CBLAS_CallFromC = is_from_c;
    if (&RowMajorStrg) RowMajorStrg = is_row_major;
}

// A row-major product is the column-major one of the transposes, the other way round.
static int passes_from_c(int layout, Product* p, const char* c_routine, const char* routine) {
    const int position = layout != ROW_MAJOR && layout != COLUMN_MAJOR ? 1
                         : !is_form(p->a_form)                         ? 2
                         : !is_form(p->b_form)                         ? 3
                                                                       : 0;
    if (layout == ROW_MAJOR)
        *p = (Product){p->b_form, p->a_form, p->n, p->m, p->k, p->ldb, p->lda, p->ldc, p->b, p->a, p->c};
    if (!position && !first_wrong(p)) return 1;
    mark_call_from_c(1, layout == ROW_MAJOR);
    if (!position) passes(p, routine);
    else if (cblas_xerbla) cblas_xerbla(position, c_routine, "");
    mark_call_from_c(0, 0);
    return 0;
}

// The kernels' C is row-major, so they get the transposes.
static tw_status run_kernels(const Product* p, const char* dtype, double alpha, double beta) {
    static const char* const LAYOUTS[2][2] = {{"rrr", "rcr"}, {"crr", "ccr"}};
    tw_gemm_args args = tw_gemm_defaults();
    args.options.target = "cpu";
    args.m = p->n, args.n = p->m, args.k = p->k;
    args.dtype = dtype, args.layout = LAYOUTS[p->b_form != PLAIN][p->a_form != PLAIN];
    args.a = p->b, args.b = p->a, args.out = p->c;
    args.lda = p->ldb, args.ldb = p->lda, args.ldc = p->ldc;
    args.alpha = alpha, args.beta = beta;
    return tw_gemm(LIBRARY(), &args);
}
