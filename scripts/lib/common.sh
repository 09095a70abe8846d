# shellcheck shell=bash
# What every script starts from. Progress goes to standard error, so that standard output carries
# only what the program being run has to say.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# shellcheck source=scripts/lib/packages.sh
source "$root/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/cmake.sh
source "$root/scripts/lib/cmake.sh"
# shellcheck source=scripts/lib/python.sh
source "$root/scripts/lib/python.sh"
