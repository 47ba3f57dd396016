# What keeps the linked libraries and programs small.
include(CheckLinkerFlag)

# Many instances of a template have the same machine code, and identical code folding keeps one. Functions may then share
# an address, which the library never compares. GNU ld cannot fold, but gold, its sibling in binutils, can.
set(pumice_folding "")
if(NOT APPLE AND NOT WIN32)
  check_linker_flag(CXX LINKER:--icf=all PUMICE_LINKER_FOLDS)
  if(PUMICE_LINKER_FOLDS)
    set(pumice_folding LINKER:--icf=all)
  elseif(NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_SHARED_LINKER_FLAGS MATCHES "-fuse-ld")
    check_linker_flag(CXX "-fuse-ld=gold;LINKER:--icf=all" PUMICE_GOLD_FOLDS)
    if(PUMICE_GOLD_FOLDS)
      set(pumice_folding -fuse-ld=gold LINKER:--icf=all)
    endif()
  endif()
endif()

function(pumice_drop_unused target)
  if(APPLE)
    target_link_options(${target} PRIVATE LINKER:-dead_strip)
  elseif(NOT WIN32)
    target_link_options(${target} PRIVATE LINKER:--gc-sections)
  endif()
endfunction()

# Drops unused code from a shared library, and exports only what the version script `exports` names: the standard
# library's templates are visible whatever the compiler is told.
function(pumice_trim target exports)
  pumice_drop_unused(${target})
  if(NOT APPLE AND NOT WIN32)
    target_link_options(${target} PRIVATE LINKER:--no-undefined,--version-script=${exports}
                                          "$<$<CONFIG:Release,MinSizeRel>:${pumice_folding}>")
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
  endif()
endfunction()
