# Installs the files that name other installed files. It runs at install time, as only then is the prefix known.
# A file configured for another prefix in the same second must not be considered up to date.
set(ENV{CMAKE_INSTALL_ALWAYS} 1)
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
get_filename_component(bindir "${ctq_bindir}" ABSOLUTE BASE_DIR "${prefix}")
get_filename_component(docdir "${ctq_docdir}" ABSOLUTE BASE_DIR "${prefix}")
get_filename_component(mandir "${ctq_mandir}" ABSOLUTE BASE_DIR "${prefix}")
get_filename_component(datadir "${ctq_datadir}" ABSOLUTE BASE_DIR "${prefix}")

macro(install_configured source destination name)
  configure_file("${source}" "${ctq_generated_directory}/${name}.configured" @ONLY)
  file(INSTALL "${ctq_generated_directory}/${name}.configured" DESTINATION "${destination}" RENAME ${name} PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
  file(REMOVE "${ctq_generated_directory}/${name}.configured")
endmacro()

install_configured("${ctq_source}/ctq-worker@.service.in" "${prefix}/lib/systemd/system" ctq-worker@.service)
install_configured("${ctq_source}/ctq.cron.in" "${docdir}/examples" ctq.cron)
install_configured("${ctq_generated_directory}/ctq.1" "${mandir}/man1" ctq.1)
install_configured("${ctq_generated_directory}/ctq-worker.1" "${mandir}/man1" ctq-worker.1)
install_configured("${ctq_generated_directory}/ctq-checksum.1" "${mandir}/man1" ctq-checksum.1)
install_configured("${ctq_generated_directory}/ctq.toml.5" "${mandir}/man5" ctq.toml.5)

# zsh looks in site-functions, but Debian's has a directory of its own under /usr.
if(prefix STREQUAL "/usr" AND EXISTS /etc/debian_version)
  file(INSTALL "${ctq_generated_directory}/_ctq" DESTINATION "${datadir}/zsh/vendor-completions")
else()
  file(INSTALL "${ctq_generated_directory}/_ctq" DESTINATION "${datadir}/zsh/site-functions")
endif()
