#compdef ctq ctq-worker
# @parser@

local completion_type choices list_arguments
_ctq_parse_arguments "$words[CURRENT]" "${(@Q)words[1,CURRENT-1]}"
case $completion_type in
files) _files ;;
directories) _files -/ ;;
words) compadd -- ${=choices} ;;
names) compadd -- ${(f)"$(ctq list $list_arguments 2>/dev/null)"} ;;
esac
