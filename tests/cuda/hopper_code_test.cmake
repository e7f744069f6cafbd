# cmake -DNVCC=... -DSOURCE=... -P hopper_code_test.cmake
#
# ptxas only remarks on what ruins a Hopper kernel: products that it has serialized, or a setmaxnreg
# that it has ignored. So every kernel must compile without a remark, and without local memory. It
# must also start with all 168 registers, or its consumers would wait for theirs for ever.

file(GLOB sources ${SOURCE}/kernels/cuda/own/hopper/*.cu)
set(kernels 0)
foreach(source IN LISTS sources)
  execute_process(COMMAND_ERROR_IS_FATAL ANY ERROR_VARIABLE report COMMAND
    ${NVCC} -cubin -gencode=arch=compute_90a,code=sm_90a -Xptxas=-v -O2 -std=c++20 --extended-lambda
    --expt-relaxed-constexpr -I${SOURCE} -I${SOURCE}/core/include ${source} -o hopper.cubin)
  string(REGEX MATCHALL "Compiling entry function" entries "${report}")
  string(REGEX MATCHALL "Used 168 registers" full "${report}")
  list(LENGTH entries count)
  list(LENGTH full full_count)
  if(report MATCHES "\\(C75[0-9]+\\)|[1-9][0-9]* bytes (stack|spill)" OR NOT count EQUAL full_count)
    message(FATAL_ERROR "${source}:\n${report}")
  endif()
  math(EXPR kernels "${kernels} + ${count}")
endforeach()

# Six forms of dense and of experts' products, and three passes of attention in four shapes.
if(NOT kernels EQUAL 24)
  message(FATAL_ERROR "Found ${kernels} Hopper kernels, not 24")
endif()
