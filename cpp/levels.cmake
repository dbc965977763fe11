# Sets `levels` to the instruction sets that MCESID_LEVELS asks for.
include(CheckCXXCompilerFlag)
include(CheckCXXSourceCompiles)

# Whether this machine has each extension, which the compiler knows without running anything.
function(check_native result)
  set(CMAKE_REQUIRED_FLAGS -march=native)
  list(TRANSFORM ARGN REPLACE ".+" "defined(__\\0__)")
  list(JOIN ARGN " && " has_all)
  check_cxx_source_compiles("#if ${has_all}\nint main() {}\n#endif" ${result})
endfunction()

set(levels baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT MSVC)
  # gcc 10 and clang 11 do not know the levels.
  check_cxx_compiler_flag(-march=x86-64-v4 MCESID_KNOWS_LEVELS)
endif()

if(NOT MCESID_LEVELS MATCHES "^(native|all)$")
  set(levels ${MCESID_LEVELS})
elseif(MCESID_KNOWS_LEVELS AND MCESID_LEVELS STREQUAL all)
  list(APPEND levels v3 v4)
elseif(MCESID_KNOWS_LEVELS)
  check_native(MCESID_RUNS_V3 AVX2 FMA BMI BMI2 LZCNT MOVBE F16C)
  check_native(MCESID_RUNS_V4 AVX512F AVX512DQ AVX512BW AVX512VL AVX512CD)
  if(MCESID_RUNS_V4)
    list(APPEND levels v4)
  elseif(MCESID_RUNS_V3)
    list(APPEND levels v3)
  endif()
endif()
message(STATUS "mcesid instruction sets: ${levels}")
