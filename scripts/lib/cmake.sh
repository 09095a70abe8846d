# shellcheck shell=bash
# Configures and builds with CMake.

# configure SOURCE FOLDER [CMAKE OPTION...]. A new folder gets Ninja, if that is installed.
configure() {
    local source=$1 folder=$2 generator=${CMAKE_GENERATOR:-} quiet=()
    shift 2
    if [[ -z $generator ]] && have ninja; then
        generator=Ninja
    fi
    [[ $generator == Ninja ]] || quiet=(-DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF)
    say "Building in $folder"
    CMAKE_GENERATOR=${generator:-Unix Makefiles} \
        cmake -S "$source" -B "$folder" --log-level=WARNING "${quiet[@]}" "$@" >&2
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
