# Determines what can complete the word under the cursor, for both bash and zsh. $1 is that word, and the other
# arguments are the words before it. Sets `completion_type` to files, directories, none, words or names. For words, the
# candidates are in `choices`; for names, they are the output of `ctq list` with `list_arguments`. The build substitutes
# the commands and their options.
_ctq_parse_arguments() {
    local current_word=$1 command=${2##*/} word pending_option='' operand_count=0 queue='' flags='' value_options=''
    shift 2
    [ "$command" = ctq-worker ] || command=''
    completion_type=none choices='' list_arguments=()
    for word in "$@" ''; do
        case $command in
        # @commands@
        esac
        [ -n "$word" ] || continue
        if [ "$word" = = ]; then
            continue
        elif [ -n "$pending_option" ]; then
            case $pending_option in
            -d | --dir | -c | --config | --database) list_arguments+=("$pending_option" "${word/#\~/$HOME}") ;;
            esac
            pending_option=''
        elif [ "$word" = -- ]; then
            completion_type=files
            return
        elif [[ " $value_options @common_value_options@ " == *" $word "* ]]; then
            pending_option=$word
        elif [[ $word != -* ]]; then
            if [ -z "$command" ]; then
                command=$word
            else
                operand_count=$((operand_count + 1)) queue=${queue:-$word}
            fi
        fi
    done
    case $pending_option/$current_word/$command/$operand_count in
    -d/* | --dir/*) completion_type=directories ;;
    -c/* | --config/* | --objects/* | --entries/*) completion_type=files ;;
    --task/*) completion_type=names list_arguments+=(--tasks ${queue:+"$queue"}) ;;
    --ticket/*/enqueue/* | --ticket/*/dequeue/*) ;;
    --ticket/*) completion_type=names list_arguments+=(--tickets "$queue") ;;
    --outcome/*) completion_type=words choices='@outcomes@' ;;
    -*) ;;
    /-*) completion_type=words choices="$flags $value_options @common_flags@ @common_value_options@" ;;
    *//0) completion_type=words choices='@names@' ;;
    */barrier/0) completion_type=words choices='enter exit run list' ;;
    */barrier/* | */servers/* | */check/* | */show/*) ;;
    */enqueue/1) completion_type=names list_arguments+=(--tasks) ;;
    */release/1) completion_type=names list_arguments+=(--held-by "$queue") ;;
    */0 | */status/* | */log/* | */report/* | */forward/* | */ctq-worker/*) completion_type=names ;;
    esac
}
