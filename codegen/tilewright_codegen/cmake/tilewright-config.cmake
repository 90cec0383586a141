# tilewright_add_library(<name> SPECS <file or folder>... [TARGETS <target>...] [WORKLOADS <file>...]
#                        [DTYPE <type>] [TUNING_DB <file>] [STATIC_SHAPES] [OUTPUT_DIRECTORY <dir>] [JOBS <count>])
#
# Adds the target <name>, which builds a kernel library. It runs again only when a spec, a workload or the
# tuning file changes, or a spec joins or leaves a folder. Sets <name>_DIR to the library's folder.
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

function(tilewright_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "STATIC_SHAPES" "OUTPUT_DIRECTORY;JOBS;TUNING_DB;DTYPE"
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
  set(options ${arg_TARGETS} ${arg_WORKLOADS} ${arg_DTYPE} ${arg_TUNING_DB} ${arg_JOBS})
  if(arg_STATIC_SHAPES)
    list(APPEND options --static)
  endif()

  # Times alone miss a spec that has gone, or that came with an old date. This list is rewritten only when it changes.
  set(listing "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${name}_inputs.txt")
  file(WRITE "${listing}.new" "${inputs}\n${options}\n")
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
  add_custom_target(${name} ALL DEPENDS "${folder}/manifest.json")
  set(${name}_DIR "${folder}" PARENT_SCOPE)
endfunction()
