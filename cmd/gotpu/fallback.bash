# shellcheck shell=bash
# The script that follows calls two functions of the package bash-completion. Where that is not loaded, these stand in.

# Sets cur, prev, words and cword. Bash cuts --mode=fuse into three words, which this joins again.
declare -F _get_comp_words_by_ref >/dev/null || _get_comp_words_by_ref() {
	local i
	words=("${COMP_WORDS[0]}")
	cword=0
	for ((i = 1; i <= COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == = || (${COMP_WORDS[i - 1]} == = && -n ${COMP_WORDS[i]}) ]]; then
			words[cword]+=${COMP_WORDS[i]}
		else
			cword=$((cword + 1))
			words[cword]=${COMP_WORDS[i]}
		fi
	done
	# shellcheck disable=SC2034 # the caller reads them
	cur=${words[cword]} prev=${words[cword - 1]}
}

# Offers folders, which is all that the script asks of it.
declare -F _filedir >/dev/null || _filedir() {
	compopt +o default -o dirnames 2>/dev/null
}
