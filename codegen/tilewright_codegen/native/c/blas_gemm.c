// The BLAS names of one type. `blas.py` defines REAL, DTYPE, FORTRAN_NAME and NAMED.

// With a zero alpha, A and B are not read; with a zero beta, C is not. A BLAS routine cannot fail, so plain loops also
// take what the kernels refuse, such as an infinite alpha.
static void NAMED(run_, gemm)(const Product* p, REAL alpha, REAL beta) {
    const int k = alpha == 0 ? 0 : p->k;
    if (!p->m || !p->n || (!k && beta == 1) || (k && run_kernels(p, DTYPE, alpha, beta) == TW_OK)) return;
    const REAL *a = p->a, *b = p->b;
    for (int64_t j = 0; j < p->n; ++j) {
        for (int64_t i = 0; i < p->m; ++i) {
            REAL sum = 0, *c = (REAL*)p->c + i + j * p->ldc;
            for (int64_t l = 0; l < k; ++l)
                sum += a[p->a_form == PLAIN ? i + l * p->lda : l + i * p->lda] *
                       b[p->b_form == PLAIN ? l + j * p->ldb : j + l * p->ldb];
            const REAL kept = beta == 0 ? 0 : beta * *c;
            *c = k ? alpha * sum + kept : kept;
        }
    }
}

EXPORTED void NAMED(, gemm_)(const char* a_form, const char* b_form, const int* m, const int* n, const int* k,
                             const REAL* alpha, const REAL* a, const int* lda, const REAL* b, const int* ldb,
                             const REAL* beta, REAL* c, const int* ldc) {
    const Product product = {form_of(*a_form), form_of(*b_form), *m, *n, *k, *lda, *ldb, *ldc, a, b, c};
    if (passes(&product, FORTRAN_NAME)) NAMED(run_, gemm)(&product, *alpha, *beta);
}

EXPORTED void NAMED(cblas_, gemm)(int layout, int a_form, int b_form, int m, int n, int k, REAL alpha, const REAL* a,
                                  int lda, const REAL* b, int ldb, REAL beta, REAL* c, int ldc) {
    Product product = {a_form, b_form, m, n, k, lda, ldb, ldc, a, b, c};
    if (passes_from_c(layout, &product, __func__, FORTRAN_NAME)) NAMED(run_, gemm)(&product, alpha, beta);
}
