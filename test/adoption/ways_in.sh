# shellcheck shell=bash disable=SC2154
# The ways in that docs/install.md shows. The projects that use moe are that page's own code blocks.

# A project of the user's: its program, and FILE from the page's NTH block in LANGUAGE.
new_project() {
    local file=$1 language=$2 nth=$3
    cp "$source/examples/first_layer.cu" .
    code_block "$source/docs/install.md" "$language" "$nth" | sed "s|MOE_GIT_URL|file://$source|" >"$file"
}

build_and_run_with_meson() {
    meson setup --reconfigure -Dcuda_args="-arch=$arch ${emulable[*]}" -Dcuda_link_args="${emulable[*]}" "$@" build
    meson compile -C build
    run build/first_layer
}

build_and_run_with_cmake() {
    local architecture=${gpu:-80-virtual} runtime=${gpu:+Static}
    cmake -B build -G Ninja -DCMAKE_CUDA_ARCHITECTURES="$architecture" -DCMAKE_CUDA_FLAGS=--no-compress \
        -DCMAKE_CUDA_RUNTIME_LIBRARY="${runtime:-Shared}" "$@"
    cmake --build build
    run build/first_layer
}

# install_with_meson SOURCE: into ./prefix, by way of a staging folder and a prefix that never exists.
install_with_meson() {
    meson setup --prefix=/opt/moe moe-build "$1"
    meson install -C moe-build --destdir "$PWD/stage"
    mv stage/opt/moe prefix
    diff -r "$source/moe" prefix/include/moe
    [[ ! $(find moe-build -name '*.o') ]]
}

case_copied_headers() {
    cp -r "$source/moe" "$source/examples/first_layer.cu" .
    nvcc -I. -arch="sm_${gpu:-80}" first_layer.cu
    [[ $gpu ]] || nvcc -I. -arch="$arch" "${emulable[@]}" first_layer.cu
    run ./a.out
}

case_meson_wrap_and_subproject() {
    new_project meson.build meson 1
    mkdir subprojects
    new_project subprojects/moe.wrap ini 1
    build_and_run_with_meson --force-fallback-for=moe
    rm -rf subprojects/moe.wrap subprojects/moe/.git
    build_and_run_with_meson
    [[ $(meson introspect build --installed) == '{}' && $(meson introspect build --tests) == '[]' ]]
}

case_meson_install_without_criterion_then_pkg_config() {
    mkdir -p hidden/criterion
    echo '#error Criterion is not installed' >hidden/criterion/criterion.h
    CPATH=$PWD/hidden install_with_meson "$source"
    [[ $(meson introspect moe-build --tests) == '[]' ]]
    new_project meson.build meson 1
    build_and_run_with_meson --buildtype=release --pkg-config-path="$PWD/prefix/share/pkgconfig"
}

case_meson_dist_without_cuda_then_pkg_config() {
    git clone -q "$source" checkout
    mkdir no-cuda
    ln -s /bin/false no-cuda/nvcc
    PATH=$PWD/no-cuda:$PATH meson setup checkout/build checkout
    meson dist -C checkout/build --no-tests --formats gztar
    tar -xf "checkout/build/meson-dist/moe-$version.tar.gz"
    PATH=$PWD/no-cuda:$PATH install_with_meson "moe-$version"
    [[ $(meson introspect moe-build --targets) == '[]' ]]
    export PKG_CONFIG_PATH=$PWD/prefix/share/pkgconfig
    pkg-config --exact-version="$version" moe
    # shellcheck disable=SC2046
    nvcc $(pkg-config --cflags moe) -arch="$arch" "${emulable[@]}" "moe-$version/examples/first_layer.cu"
    run ./a.out
}

case_cmake_find_package() {
    install_with_meson "$source"
    cmake -S "$source" -B moe-cmake-build -G Ninja
    cmake --install moe-cmake-build --prefix cmake-prefix
    diff -r prefix cmake-prefix
    new_project CMakeLists.txt cmake 1
    build_and_run_with_cmake -DCMAKE_PREFIX_PATH="$PWD/prefix"
}

case_cmake_fetch_content() {
    new_project CMakeLists.txt cmake 2
    build_and_run_with_cmake -DCMAKE_BUILD_TYPE=Release
}

case_cmake_version_requests() {
    local installed request expected
    while read -r installed expected request; do
        mkdir -p "$installed"
        sed "s/@PROJECT_VERSION@/$installed/" "$source/packaging/moe-config-version.cmake.in" \
            >"$installed/moe-config-version.cmake"
        touch "$installed/moe-config.cmake"
        echo "find_package(moe $request QUIET CONFIG PATHS $installed NO_DEFAULT_PATH)
              message(\${moe_FOUND})" >request.cmake
        [[ $(cmake -P request.cmake 2>&1) == "$expected" ]]
    done <<'END'
0.2.3 1
0.2.3 1 0.2
0.2.3 1 0.2.3 EXACT
0.2.3 0 0.2.1 EXACT
0.2.3 0 0.2.4
0.2.3 1 0.1
0.2.3 1 0.1...<0.3
0.2.3 1 0.1...0.2.3
0.2.3 0 0.1...<0.2.3
2.1.0 1 2.0
2.1.0 0 1.9
END
}

case_c99_program_over_two_shared_libraries() {
    local library=(nvcc "-I$source" "$gencode" "${emulable[@]}" "${strict[@]}" -shared -Xcompiler -fPIC)
    library+=("$here/engine.cu")
    "${library[@]}" -DLAYER=exact_layer -o libexact.so
    "${library[@]}" -DLAYER=fast_math_layer -o libfast_math.so --use_fast_math -O3 -std=c++20
    link_c99_program 'X(exact_layer, false) X(fast_math_layer, false)' -L. -lexact -lfast_math -Wl,-rpath,"$PWD"
    run ./program | tee out
    diff <(sed -n 's/^exact_layer//p' out) <(sed -n 's/^fast_math_layer//p' out)
}
