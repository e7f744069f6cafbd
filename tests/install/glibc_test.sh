#!/bin/bash
# Fails if a binary uses something of the C library that glibc 2.28, that of RHEL 8, lacks.
# Usage: glibc_test.sh C_COMPILER BINARY...
set -euo pipefail
export LC_ALL=C
compiler=$1

# Filters nm's lines down to the names whose version, as in closefrom@GLIBC_2.34, meets CONDITION.
names_where() {
  awk '{ print $NF }' | awk -F '@+GLIBC_2[.]' "NF == 2 && int(\$2) $1 { print \$1 }" | sort -u
}

# A function that was revised since, or moved between libraries, is still offered in its old version.
old_names=$(for library in libc.so.6 libm.so.6; do
  nm --dynamic --defined-only "$("$compiler" -print-file-name=$library)"
done | names_where '<= 28')

# The C and C++ libraries' own headers choose these, and only where glibc has them.
chosen_by_headers='[fl]?stat(at)?(64)?|__isoc23_.*|__libc_single_threaded|_dl_find_object'
chosen_by_headers+='|pthread_(cond_clockwait|mutex_clocklock)'

too_new() {
  nm --dynamic "$@" | names_where '> 28' | comm -23 - <(echo "$old_names") |
    sed -E "/^($chosen_by_headers)$/d"
}

# First the check must find a call that is known to be too new, where this glibc has it.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
if "$compiler" -x c -o "$scratch/probe" - <<<'int gettid(void); int main(void) { return gettid(); }'; then
  [[ $(too_new "$scratch/probe") == gettid ]] || {
    echo "The check misses gettid, which came with glibc 2.30."
    exit 1
  }
fi

found=$(too_new "${@:2}")
[[ -z $found ]] || {
  echo "glibc 2.28 lacks: $found"
  exit 1
}
