"""The text files of a linked library: its header, and what CMake and pkg-config find it by."""

import tilewright

from .compiling import SYSTEM_LIBRARIES

_HEADER = """\
/* The kernel library {name}, written by `tilewright link`. tilewright.h has the calls. */
#ifndef TILEWRIGHT_LIBRARY_{name}_H
#define TILEWRIGHT_LIBRARY_{name}_H

#include "tilewright.h"

#ifdef __cplusplus
extern "C" {{
#endif

const tw_library* {name}_library(void);

#ifdef __cplusplus
}}
#endif
#endif
"""
_CMAKE = """\
# find_package({name}) gives the targets {name}::{name} and {name}::static. The folder may be moved.
if(NOT TARGET {name}::{name})
  get_filename_component(_{name}_lib "${{CMAKE_CURRENT_LIST_DIR}}/../.." ABSOLUTE)
  get_filename_component(_{name}_include "${{_{name}_lib}}/../include" ABSOLUTE)
  add_library({name}::{name} SHARED IMPORTED)
  set_target_properties({name}::{name} PROPERTIES
    IMPORTED_LOCATION "${{_{name}_lib}}/lib{name}.so"
    IMPORTED_SONAME "lib{name}.so"
    INTERFACE_INCLUDE_DIRECTORIES "${{_{name}_include}}")
  add_library({name}::static STATIC IMPORTED)
  set_target_properties({name}::static PROPERTIES
    IMPORTED_LOCATION "${{_{name}_lib}}/lib{name}.a"
    INTERFACE_INCLUDE_DIRECTORIES "${{_{name}_include}}"
    INTERFACE_LINK_LIBRARIES "{cmake_libraries}")
endif()
"""
_PKG_CONFIG = """\
prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: {name}
Description: GEMM and convolution kernels, linked by tilewright
Version: {version}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -l{name}
Libs.private: {linker_flags}
"""


def text_files(name: str) -> dict[str, bytes]:
    """By their paths in the output folder."""
    libraries = [each for each in SYSTEM_LIBRARIES if each != "c"]
    values = {"cmake_libraries": ";".join(libraries), "linker_flags": " ".join(f"-l{each}" for each in libraries)}
    templates = {
        f"include/{name}.h": _HEADER,
        f"lib/cmake/{name}/{name}Config.cmake": _CMAKE,
        f"lib/pkgconfig/{name}.pc": _PKG_CONFIG,
    }
    version = tilewright.__version__
    return {path: text.format(name=name, version=version, **values).encode() for path, text in templates.items()}
