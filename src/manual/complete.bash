# shellcheck shell=bash
# @parser@

_ctq() {
    local completion_type choices list_arguments name current_word=${COMP_WORDS[COMP_CWORD]}
    [ "$current_word" != = ] || current_word=''
    _ctq_parse_arguments "$current_word" "${COMP_WORDS[@]:0:COMP_CWORD}"
    COMPREPLY=()
    case $completion_type in
    files) compopt -o default 2>/dev/null ;;
    directories) compopt -o dirnames 2>/dev/null ;;
    words) mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current_word") ;;
    names)
        # Names are user data, so they are quoted here and never passed to compgen, which would expand them.
        while IFS= read -r name; do
            printf -v name %q "$name"
            [[ $name != "$current_word"* ]] || COMPREPLY+=("$name")
        done < <(ctq list "${list_arguments[@]}" 2>/dev/null)
        ;;
    esac
}
complete -F _ctq ctq ctq-worker
