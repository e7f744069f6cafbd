# Runs at the end of a wheel's installation, with the variables that wheel.cmake sets. It copies the
# libraries that are needed to lib/plait, and gives every binary a search path that holds nothing of
# the build's temporary environment.

set(prefix ${CMAKE_INSTALL_PREFIX})
set(folder ${prefix}/lib/plait)
file(GLOB plugins ${folder}/*.so*)

set(of_system "^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|mvec|gcc_s|stdc\\+\\+))\\.so")
file(GET_RUNTIME_DEPENDENCIES
     EXECUTABLES ${prefix}/bin/plait LIBRARIES ${prefix}/lib/libplait.so MODULES ${plugins}
     PRE_EXCLUDE_REGEXES ${of_system} "^lib(mpi|cuda|cublas|cudnn|nccl|nvrtc)"
     RESOLVED_DEPENDENCIES_VAR libraries)
foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  if(NOT EXISTS ${folder}/${name})
    file(COPY_FILE ${library} ${folder}/${name})
  endif()
endforeach()

function(set_search_path file)
  list(JOIN ARGN : path)
  execute_process(COMMAND ${patchelf} --set-rpath ${path} ${file} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set_search_path(${prefix}/bin/plait $ORIGIN/../lib/plait ${outside} $ORIGIN/../lib)
set_search_path(${prefix}/lib/libplait.so $ORIGIN/plait ${outside} $ORIGIN)
file(GLOB carried ${folder}/*.so*)
foreach(file ${carried})
  if(file MATCHES "/libplait[-_][^/]*$")
    set_search_path(${file} $ORIGIN ${nvidia})
  else()
    set_search_path(${file} $ORIGIN)
  endif()
endforeach()
