#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>

#include "kernels.h"

#define CHECK(holds) ((holds) ? (void)0 : (printf("line %d: %s; %s\n", __LINE__, #holds, tw_last_error()), exit(1)))
#define REFUSED(call, status, words) CHECK((call) == (status) && strstr(tw_last_error(), words))
