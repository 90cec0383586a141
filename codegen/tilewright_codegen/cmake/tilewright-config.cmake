# tilewright_add_library(<name> SPECS <file or folder>... [TARGETS <target>...] [WORKLOADS <file>...]
#                        [DTYPE <type>] [TUNING_DB <file>] [STATIC_SHAPES] [BLAS] [OUTPUT_DIRECTORY <dir>]
#                        [JOBS <count>])
#
# Adds the target <name>, which builds a kernel library. It runs again only when a spec, a workload or the
# tuning file changes, or a spec joins or leaves a folder. Sets <name>_DIR to the library's folder.
#
# A program that links against <name>, <name>::<name> or <name>::static gets <name>.h and the library's C interface.
# The target <name>_linked makes those files, in the folder <name>_LINKED_DIR, once a program needs them.
#
# TILEWRIGHT_COMMAND says how to start tilewright.

if(NOT TILEWRIGHT_COMMAND)
  find_program(TILEWRIGHT_COMMAND tilewright REQUIRED)
endif()

# Sets <result> to the files that the paths stand for. Each build looks through the folders again.
function(_tilewright_input_files result)
  set(files "")
  foreach(path IN LISTS ARGN)
    get_filename_component(path "${path}" ABSOLUTE)
    if(IS_DIRECTORY "${path}")
      string(REGEX REPLACE "([][*?])" "[\\1]" literal "${path}")
      file(GLOB_RECURSE specs CONFIGURE_DEPENDS "${literal}/*.yaml" "${literal}/*.yml")
      list(FILTER specs EXCLUDE REGEX "/\\.[^/]*$")
      list(APPEND files ${specs})
    else()
      list(APPEND files "${path}")
    endif()
  endforeach()
  set(${result} "${files}" PARENT_SCOPE)
endfunction()

# Adds <name>_linked, which runs `tilewright link` with the further arguments, and the targets to link against.
function(_tilewright_link name library folder inputs)
  string(MAKE_C_IDENTIFIER "${name}" c_name)
  set(shared "${folder}/lib/lib${c_name}.so")
  set(static "${folder}/lib/lib${c_name}.a")
  add_custom_command(
    OUTPUT "${shared}" "${static}"
    BYPRODUCTS "${folder}/include/${c_name}.h" "${folder}/include/tilewright.h"
    COMMAND ${TILEWRIGHT_COMMAND} link "--library=${library}" "--name=${c_name}" "--out=${folder}" ${ARGN}
    COMMAND "${CMAKE_COMMAND}" -E touch "${shared}" "${static}"
    DEPENDS "${library}/manifest.json" ${inputs}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Linking the kernel library ${name}"
    VERBATIM)
  add_custom_target(${name}_linked DEPENDS "${shared}" "${static}")
  add_dependencies(${name}_linked ${name})

  file(MAKE_DIRECTORY "${folder}/include")
  add_library(${name}::${name} SHARED IMPORTED GLOBAL)
  set_target_properties(${name}::${name} PROPERTIES IMPORTED_LOCATION "${shared}" IMPORTED_SONAME "lib${c_name}.so")
  add_library(${name}::static STATIC IMPORTED GLOBAL)
  set_target_properties(${name}::static PROPERTIES IMPORTED_LOCATION "${static}" INTERFACE_LINK_LIBRARIES "m;dl;pthread")
  foreach(imported ${name}::${name} ${name}::static)
    set_target_properties(${imported} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${folder}/include")
    add_dependencies(${imported} ${name}_linked)
  endforeach()
endfunction()

function(tilewright_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "STATIC_SHAPES;BLAS" "OUTPUT_DIRECTORY;JOBS;TUNING_DB;DTYPE"
                        "SPECS;TARGETS;WORKLOADS")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tilewright_add_library(${name}) does not take: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT arg_OUTPUT_DIRECTORY)
    set(arg_OUTPUT_DIRECTORY "${name}_library")
  endif()
  get_filename_component(folder "${arg_OUTPUT_DIRECTORY}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")

  _tilewright_input_files(inputs ${arg_SPECS} ${arg_WORKLOADS} ${arg_TUNING_DB})
  list(TRANSFORM arg_TARGETS PREPEND "--target=")
  list(TRANSFORM arg_WORKLOADS PREPEND "--workload=")
  list(TRANSFORM arg_DTYPE PREPEND "--dtype=")
  list(TRANSFORM arg_JOBS PREPEND "--jobs=")
  list(TRANSFORM arg_TUNING_DB PREPEND "--db=")
  set(options ${arg_TARGETS} ${arg_WORKLOADS} ${arg_DTYPE} ${arg_JOBS})
  if(arg_WORKLOADS)  # the tuning file then also decides which instances are kept
    list(APPEND options ${arg_TUNING_DB})
  endif()
  if(arg_STATIC_SHAPES)
    list(APPEND options --static)
  endif()

  set(link_options ${arg_TUNING_DB})
  if(arg_BLAS)
    list(APPEND link_options --blas)
  endif()
  if(CMAKE_CROSSCOMPILING)
    list(APPEND link_options "--arch=${CMAKE_SYSTEM_PROCESSOR}")
  endif()

  # Times alone miss a spec that has gone, or that came with an old date. This list is rewritten only when it changes.
  set(listing "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}_inputs.txt")
  file(WRITE "${listing}.new" "${inputs}\n${options}\n${link_options}\n")
  configure_file("${listing}.new" "${listing}" COPYONLY)

  # A build leaves an unchanged manifest alone, so the touch is what tells the build tool that it ran.
  add_custom_command(
    OUTPUT "${folder}/manifest.json"
    COMMAND ${TILEWRIGHT_COMMAND} build "--out=${folder}" ${options} -- ${arg_SPECS}
    COMMAND "${CMAKE_COMMAND}" -E touch "${folder}/manifest.json"
    DEPENDS ${inputs} "${listing}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Building the kernel library ${name}"
    VERBATIM)
  if(CMAKE_VERSION VERSION_LESS 3.19)  # an interface library cannot yet be built
    add_custom_target(${name} ALL DEPENDS "${folder}/manifest.json")
  else()
    add_library(${name} INTERFACE "${folder}/manifest.json")
    target_link_libraries(${name} INTERFACE ${name}::${name})
  endif()
  set(linked "${CMAKE_CURRENT_BINARY_DIR}/${name}_linked_files")
  _tilewright_link(${name} "${folder}" "${linked}" "${inputs}" ${link_options})
  set(${name}_LINKED_DIR "${linked}" PARENT_SCOPE)
  set(${name}_DIR "${folder}" PARENT_SCOPE)
endfunction()
