"""MIOpenDriver's lines as scripts and logs have them."""

import pytest

SIZES = "-n 2 -c 8 -H 9 -W 9 -k 4 -y 3 -x 3"
CONV = "conv n=2 c=8 k=4 image=9x9 filter=3x3"
TRANSPOSED = "conv -n 2 -c 32 -H 7 -W 7 -k 16 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m trans -g 4 -F 1"
OPPOSITE = "conv n=2 k=32 image=9x9 filter=3x3 groups=4 direction=backward_data"


@pytest.mark.parametrize(
    ("text", "meaning", "notes"),
    [
        (f"$MIOpenDriver convfp16 {SIZES} -F 1 ${{EXTRA}}", f"{CONV} dtype=f16", ["${EXTRA}"]),
        (f'"${{DRIVER}}" conv "$@" {SIZES} -F 1 -i $N;', CONV, ["$@"]),
        (f"conv {SIZES} -F 1 -t 1 -M 1 -N 1 -S 85 --tuning_policy 3 -~ 0 --use_hip_graph 1", CONV, []),
        (f"conv {SIZES} -F 1 -_ 3 '-!' 5 -@ 1 -\\$ 1", "conv n=2 c=8 k=4 image=5x9x9 filter=1x3x3 pad=1x0x0", []),
        (f"conv {SIZES} -F 1 --out_layout NHWC", f"{CONV} y_strides=0x196x1x28x4", []),
        (f"conv {SIZES} -F 1 -I NHWC -O NHWC", f"{CONV} layout=nhwc w_strides=0x72x9x3x1", []),
        (
            "conv -n 2 -c 4 -H 7 -W 7 -k 8 -F 1 -m trans -u 2 -v 2 -Y 1 -b 1 -O NHWC",
            "conv_transpose n=2 c=4 k=8 image=7x7 filter=3x3 stride=2 output_padding=1x0 bias=1 "
            "y_strides=0x1920x1x120x8",
            [],
        ),
        # The input of a transposed convolution is its opposite's feature map.
        (
            "conv -n 2 -c 4 -H 7 -W 7 -k 8 -F 1 -m trans -I NHWC",
            f"{CONV} direction=backward_data y_strides=0x196x1x28x4",
            [],
        ),
        ("conv -n 2 -c 4 -H 7 -W 7 -k 8 -F 4 -m trans -b 1", f"{CONV} direction=backward_weight", []),
        (
            f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver {TRANSPOSED}",
            f"{OPPOSITE} c=64",
            ["one group"],
        ),
        (f"./bin/MIOpenDriver {TRANSPOSED} -t 1", f"{OPPOSITE} c=64", ["one group"]),
        ("conv -n 2 -c 32 -H 7 -W 7 -k 1 -m trans -g 4 -F 1", f"{OPPOSITE} c=4", ["one group"]),
        ("conv -n 2 -c 32 -H 7 -W 7 -k 16 -m trans -g 4 -F 1", f"{OPPOSITE} c=16", []),
    ],
)
def test_what_a_line_means(check, text, meaning, notes):
    check(text, meaning, notes=notes)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"conv {SIZES} --out_scale 8", "'out_scale' may change"),
        (f"conv {SIZES} -g $GROUPS", "the variable $GROUPS"),
        (f"conv {SIZES} -I CHWN", "in_layout 'chwn'"),
    ],
)
def test_what_is_not_read_skips_the_line(skipped, text, reason):
    assert reason in skipped(text).reason
