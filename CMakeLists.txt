cmake_minimum_required(VERSION 3.20)
project(mcesid LANGUAGES CXX)

option(MCESID_PYTHON "Build the Python extension modules" ON)
option(MCESID_BENCHMARKS "Build the google-benchmark programs" OFF)
option(MCESID_PLATFORM_CHECK "Build the program whose results .ci/platforms compares" OFF)
option(MCESID_WERROR "Treat compiler warnings as errors" OFF)
set(MCESID_LEVELS native CACHE STRING "Instruction sets: native, all, or a list such as baseline;v3")
set(MCESID_SANITIZE "" CACHE STRING "Sanitisers to build with: address,undefined or thread")
set(MCESID_EIGEN_INCLUDE_DIR "" CACHE PATH "Eigen 5 headers; by default, those eigency carries")

# Every level is a whole binary of its own. If levels shared one, the linker could keep the
# AVX-512 copy of an inline function and call it on a CPU that lacks it.
include(cpp/levels.cmake)
if(MCESID_PYTHON AND NOT "baseline" IN_LIST levels)
  message(FATAL_ERROR "The package needs the baseline module to choose an instruction set. "
                      "Add baseline to MCESID_LEVELS.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Parsing Eigen and pybind11 is most of the build, so do it once a target.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_package(Threads REQUIRED)
if(MCESID_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
endif()
if(MCESID_BENCHMARKS)
  find_package(benchmark REQUIRED)
endif()
if(NOT MCESID_EIGEN_INCLUDE_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.metadata as m; print(m.distribution('eigency').locate_file('eigency/eigen'))"
    OUTPUT_VARIABLE MCESID_EIGEN_INCLUDE_DIR
    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

if(MSVC)
  set(warnings /W3 $<$<BOOL:${MCESID_WERROR}>:/WX>)
  # In C++17 its default handling of lambdas does not conform.
  add_compile_options(/Zc:lambda /bigobj)
  set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)
else()
  set(warnings -Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${MCESID_WERROR}>:-Werror>)
  set(flags_v3 -march=x86-64-v3)
  set(flags_v4 -march=x86-64-v4)
endif()
add_compile_options(${warnings})
if(MCESID_SANITIZE)
  add_compile_options(-fsanitize=${MCESID_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${MCESID_SANITIZE})
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/*/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(REMOVE_ITEM kernel_sources ${binding_sources})

foreach(level ${levels})
  set(core mcesid_${level})
  add_library(${core} STATIC ${kernel_sources})
  target_include_directories(${core} PUBLIC cpp)
  target_include_directories(${core} SYSTEM PUBLIC "${MCESID_EIGEN_INCLUDE_DIR}")
  target_compile_definitions(${core} PUBLIC EIGEN_DONT_PARALLELIZE)
  target_compile_options(${core} PUBLIC ${flags_${level}})
  target_link_libraries(${core} PUBLIC Threads::Threads)
  if(level STREQUAL v4 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # gcc's own AVX-512 headers trip these.
    target_compile_options(${core} PUBLIC -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()

  if(MCESID_BENCHMARKS)
    add_executable(bench_kernels_${level} bench/kernels.cpp bench/factored_kernels.cpp
                                          bench/sweep_kernels.cpp)
    target_link_libraries(bench_kernels_${level} PRIVATE ${core} benchmark::benchmark_main)
  endif()

  if(MCESID_PLATFORM_CHECK)
    file(GLOB check_sources CONFIGURE_DEPENDS tests/platforms/*.cpp)
    add_executable(results_${level} ${check_sources})
    target_link_libraries(results_${level} PRIVATE ${core})
  endif()

  if(MCESID_PYTHON)
    pybind11_add_module(_core_${level} NO_EXTRAS ${binding_sources})
    target_link_libraries(_core_${level} PRIVATE ${core})
    target_compile_definitions(_core_${level} PRIVATE MCESID_MODULE=_core_${level})
    if(CMAKE_SYSTEM_NAME STREQUAL Linux)
      target_link_options(_core_${level} PRIVATE
                          "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cpp/bindings/exports.map")
    endif()
    install(TARGETS _core_${level} DESTINATION mcesid)
  endif()
endforeach()
