# shellcheck shell=bash
# Sourced from the repository's root. It puts the tests' tools on PATH, and installs
# those that are missing. Pinned ones go in a folder of their own.

# As users build it. One setting throughout also lets every step share the build cache.
export CGO_ENABLED=0

tools=${GOTPU_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/gotpu-test-tools}

# apt_install PACKAGE... works on Debian and its kin, and elsewhere says what to install.
apt_install() {
	local as_root=()
	[ "$(id -u)" = 0 ] || as_root=(sudo)
	if ! command -v apt-get >/dev/null; then
		echo "The tests need: $*. Install that, and run this again." >&2
		return 1
	fi
	"${as_root[@]}" apt-get update -qq
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

need_python() {
	local venv
	venv=$tools/python-$(cat test/requirements.txt test/constraints.txt | cksum | cut -d' ' -f1)
	if [ ! -e "$venv/complete" ]; then
		echo "Installing PyTorch, JAX, Jupyter and XLA's CPU plugin in $venv"
		python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
		python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "The tests need Python 3.11 or later.")'
		python3 -m venv --clear "$venv"
		"$venv/bin/pip" install --quiet --no-compile -r test/requirements.txt -c test/constraints.txt
		touch "$venv/complete"
	fi
	PATH=$venv/bin:$PATH
	# XLA's CPU plugin, for the Go tests with the tag xla.
	GOTPU_PJRT_PLUGIN=$(echo "$venv"/lib/python3*/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so)
	export GOTPU_PJRT_PLUGIN
}

# CHROMIUM and FIREFOX name browsers that are not on PATH under their usual names.
need_browser() {
	command -v "${CHROMIUM:-chromium}" >/dev/null || apt_install chromium fonts-dejavu-core
	type "${FIREFOX:-firefox-esr}" >/dev/null 2>&1 || type firefox >/dev/null 2>&1 || apt_install --no-install-recommends firefox-esr
}

# The REPL is resized in tmux, and completion is tried in each shell.
need_terminals() {
	type tmux zsh fish >/dev/null 2>&1 || apt_install --no-install-recommends tmux zsh fish
}

# Other processors run the tests of the routines for arm64 in an emulator.
need_qemu() {
	[ "$(go env GOHOSTARCH)" = arm64 ] || command -v qemu-aarch64 >/dev/null || apt_install --no-install-recommends qemu-user
}

# The imitation of libtpu is written in C, and the race detector needs a C compiler too.
need_gcc() {
	command -v gcc >/dev/null || apt_install gcc libc6-dev
}
