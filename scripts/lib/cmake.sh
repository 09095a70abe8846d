# shellcheck shell=bash
# Configures and builds with CMake.

# configure SOURCE FOLDER [CMAKE OPTION...]. A new folder gets Ninja, if that is installed.
configure() {
    local source=$1 folder=$2 generator="Unix Makefiles"
    shift 2
    have ninja && generator=Ninja
    say "Building in $folder"
    CMAKE_GENERATOR=${CMAKE_GENERATOR:-$generator} cmake -S "$source" -B "$folder" \
        --log-level=WARNING --no-warn-unused-cli -DCMAKE_RULE_MESSAGES=OFF \
        -DCMAKE_TARGET_MESSAGES=OFF "$@" >&2
}

# compile FOLDER [TARGET...]
compile() {
    local folder=$1 quiet=()
    shift
    # Off a terminal, Ninja's progress is a line for each file.
    [[ -t 2 || ! -f $folder/build.ninja ]] || quiet=(-- --quiet)
    cmake --build "$folder" --parallel "$(nproc)" ${1:+--target "$@"} "${quiet[@]}" >&2
}

# build SOURCE FOLDER [CMAKE OPTION...]
build() {
    configure "$@"
    compile "$2"
}
