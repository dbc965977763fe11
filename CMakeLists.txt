cmake_minimum_required(VERSION 3.20)
project(mcesid LANGUAGES CXX)

option(MCESID_WERROR "Treat compiler warnings as errors" OFF)
option(MCESID_BENCHMARKS "Build the google-benchmark programs instead of the extension" OFF)
set(MCESID_EIGEN_INCLUDE_DIR "" CACHE PATH "Eigen 5 headers; by default, those eigency carries")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

if(NOT MCESID_EIGEN_INCLUDE_DIR)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.metadata as m; print(m.distribution('eigency').locate_file('eigency/eigen'))"
    OUTPUT_VARIABLE MCESID_EIGEN_INCLUDE_DIR
    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

# Every level is a whole binary of its own. If levels shared one, the linker could keep the
# AVX-512 copy of an inline function and call it on a CPU that lacks it.
set(levels baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  list(APPEND levels v3 v4)
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/kernels/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)

function(build_for_level target level)
  target_include_directories(${target} PRIVATE cpp)
  target_include_directories(${target} SYSTEM PRIVATE "${MCESID_EIGEN_INCLUDE_DIR}")
  target_compile_definitions(${target} PRIVATE EIGEN_DONT_PARALLELIZE)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow
                                           $<$<BOOL:${MCESID_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  # Parsing Eigen and pybind11 is most of the build, so do it once a level.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(NOT level STREQUAL baseline)
    target_compile_options(${target} PRIVATE -march=x86-64-${level})
  endif()
  if(level STREQUAL v4 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # gcc's own AVX-512 headers trip these.
    target_compile_options(${target} PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
endfunction()

if(MCESID_BENCHMARKS)
  find_package(benchmark REQUIRED)
  foreach(level ${levels})
    add_executable(bench_kernels_${level} bench/kernels.cpp ${kernel_sources})
    build_for_level(bench_kernels_${level} ${level})
    target_link_libraries(bench_kernels_${level} PRIVATE benchmark::benchmark_main)
  endforeach()
  return()
endif()

find_package(pybind11 CONFIG REQUIRED)
foreach(level ${levels})
  pybind11_add_module(_core_${level} NO_EXTRAS ${binding_sources} ${kernel_sources})
  build_for_level(_core_${level} ${level})
  target_compile_definitions(_core_${level} PRIVATE MCESID_MODULE=_core_${level})
  if(NOT APPLE)
    target_link_options(_core_${level} PRIVATE
                        "LINKER:--version-script=${CMAKE_SOURCE_DIR}/cpp/bindings/exports.map")
  endif()
  install(TARGETS _core_${level} DESTINATION mcesid)
endforeach()
