# Copies the licence texts of the libraries whose code is in the programs into the package's staging directory. CPack runs it
# before it builds the package. The texts come from the installed Debian packages, and a missing one is an error.
set(destination "${CPACK_TEMPORARY_DIRECTORY}${CPACK_INSTALL_PREFIX}/${CPACK_CTQ_DOCDIR}/licenses")

function(copy_license source name)
  if(NOT EXISTS "${source}")
    message(FATAL_ERROR "cannot add the licence text ${name} to the package: ${source} does not exist")
  endif()
  configure_file("${source}" "${destination}/${name}" COPYONLY NO_SOURCE_PERMISSIONS)
endfunction()

foreach(package IN LISTS CPACK_CTQ_LIBRARY_PACKAGES)
  copy_license(/usr/share/doc/${package}/copyright ${package}.copyright)
  # Debian's copyright files only refer to the texts of common licences.
  file(READ /usr/share/doc/${package}/copyright text)
  string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" common_licenses "${text}")
  foreach(path IN LISTS common_licenses)
    cmake_path(GET path FILENAME name)
    copy_license(${path} ${name})
  endforeach()
endforeach()
