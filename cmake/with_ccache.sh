#!/bin/sh
# Usage: with_ccache.sh ROOT CCACHE COMPILER ARGS...
# Runs one compilation through ccache.
set -eu

# With paths relative to ROOT, one cache serves every checkout.
export CCACHE_BASEDIR="$1"
shift
# Without these two, ccache refuses precompiled headers. They hide no change: the depend mode hashes
# the headers' own text, macros included, and no source asks for the time of its compilation.
export CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_DEPEND=1
# A precompiled header is over 100 MB, so each unit hashes its checksum instead.
export CCACHE_PCH_EXTSUM=1

for argument; do
  case $argument in *.gch)
    # ccache would take the old one for an input, and then not keep the new one.
    rm -f "$argument" "$argument.sum"
    "$@"
    sha256sum <"$argument" >"$argument.sum"
    exit
    ;;
  esac
done
exec "$@"
