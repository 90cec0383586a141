from tilewright_codegen.source.formatting import tidy
from tilewright_codegen.source.rendering import prelude_for


def test_prelude_holds_only_what_the_code_uses():
    prelude = prelude_for("f32 first(bf16* x) { return to_f32(*x); }  // not gelu_of, nor f16", "hip")
    assert "to_f32(bf16 x)" in prelude
    assert "bit_cast(" in prelude  # which to_f32 needs
    assert "gelu" not in prelude
    assert "_Float16" not in prelude


def test_tidy_indents_by_brackets():
    expected = """\
void f(
    int n
) {
    // a stray { in a comment
    #pragma unroll
    for (int i = 0; i < n; ++i)
        g("}");

    if (n) {
        h(1,
            2);
    } else {
        h(3, 4);
    }
}
"""
    flattened = "\n".join(line.strip() + " " for line in expected.splitlines())
    assert tidy(flattened.replace("\n \n", "\n\n\n")) == expected
