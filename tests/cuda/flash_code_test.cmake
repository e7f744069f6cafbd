# cmake -DNVCC=... -DSOURCE=... -P flash_code_test.cmake
#
# Every tensor-core attention kernel must compile to tensor-core instructions, and on each chip to
# code that keeps all its values in registers.

cmake_path(GET NVCC PARENT_PATH tools)
set(kernels 0)
foreach(name flash_forward flash_backward)
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    ${NVCC} -ptx -arch=compute_80 -std=c++20 --extended-lambda --expt-relaxed-constexpr
    -I${SOURCE} -I${SOURCE}/core/include ${SOURCE}/kernels/cuda/own/attention/${name}.cu
    -o ${name}.ptx)

  file(READ ${name}.ptx ptx)
  string(REGEX REPLACE "[][;]" "" ptx "${ptx}")
  string(REPLACE ".entry " ";" entries "${ptx}")
  list(FILTER entries INCLUDE REGEX "^[^(]*TensorCoreTiles")
  foreach(entry IN LISTS entries)
    math(EXPR kernels "${kernels} + 1")
    foreach(instruction mma.sync.aligned.m16n8k16 ldmatrix.sync cp.async.cg)
      if(NOT entry MATCHES ${instruction})
        string(REGEX MATCH "^[^(]*" kernel "${entry}")
        message(FATAL_ERROR "${kernel} has no ${instruction}")
      endif()
    endforeach()
  endforeach()

  foreach(chip sm_80 sm_90)
    execute_process(COMMAND_ERROR_IS_FATAL ANY ERROR_VARIABLE report
                    COMMAND ${tools}/ptxas -v -arch=${chip} ${name}.ptx -o ${name}.cubin)
    if(NOT report MATCHES " 0 bytes spill" OR report MATCHES "[1-9][0-9]* bytes (stack|spill)")
      message(FATAL_ERROR "${name} uses local memory on ${chip}:\n${report}")
    endif()
  endforeach()
endforeach()

# Three passes for each of three head sizes, and of two under a soft cap.
if(NOT kernels EQUAL 15)
  message(FATAL_ERROR "Found ${kernels} tensor-core kernels, not 15")
endif()
