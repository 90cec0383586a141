/* Plans mangled copies of the lines on its input, and prints how many ended in each status. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

static const char* const PIECES[] = {
    " ",
    "=",
    "x",
    "-",
    ",",
    ":",
    "\"",
    "'",
    "(",
    ")",
    "#",
    "0",
    "1",
    "_",
    ".",
    "e",
    "<=",
    "*",
    "+",
    "0x",
    "\xe2\x80\x9c",
    "\xe2\x80",
    "\xc3",
    "\xff",
    "281474976710656",
    "99999999999999999999",
    "2147483648",
    "x1x1x1x1x1x1x1",
    "where(",
    "acc",
    "gate",
    "nan",
    " epilogue=",
    " operands=",
    ":scalar",
    ":full:f32:",
    " parts=",
    " batch=",
    " count=",
};
static char lines[4096][512];

int main(int argc, char** argv) {
    long counts[5] = {0};
    int line_count = 0;
    while (line_count < 4096 && fgets(lines[line_count], sizeof *lines, stdin)) ++line_count;
    for (long round = argc > 1 ? atol(argv[1]) : 0; round > 0; --round) {
        char line[20000], json[300];
        strcpy(line, lines[rand() % line_count]);
        for (int edits = rand() % 4; edits > 0; --edits) {
            const char *other = lines[rand() % line_count], byte[] = {(char)(1 + rand() % 255), 0};
            const int kind = rand() % 8;
            const char* piece = kind == 0   ? byte
                                : kind == 1 ? other + rand() % strlen(other)
                                            : PIECES[rand() % (sizeof PIECES / sizeof *PIECES)];
            char* at = line + rand() % (strlen(line) + 1);
            const size_t cut = rand() % 2 ? 0 : strnlen(at, rand() % 6), length = strlen(piece);
            memmove(at, at + cut, strlen(at + cut) + 1);
            for (int copies = rand() % 50 ? rand() % 4 > 0 : rand() % 1000;
                 copies > 0 && strlen(line) + length < sizeof line; --copies) {
                memmove(at + length, at, strlen(at) + 1);
                memcpy(at, piece, length);
            }
        }
        char* exact = strdup(line); /* so that a read past its end is seen */
        tw_plan* plan;
        ++counts[tw_plan_create_with(kernels_library(), exact, NULL, NULL, rand() % 2, rand() % 8 == 0, &plan)];
        free(exact);
        tw_plan_json(plan, json, sizeof json);
        tw_plan_destroy(plan);
    }
    printf("%ld %ld %ld\n", counts[TW_OK], counts[TW_INVALID_ARGUMENT], counts[TW_UNSERVED]);
    return counts[TW_DEVICE_ERROR] || counts[TW_OUT_OF_MEMORY];
}
