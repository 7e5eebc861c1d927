# shellcheck shell=sh disable=SC2086,SC2154
# Runs one command on a server; remote_script.hpp documents the protocol. The worker sends this script inside braces,
# after the functions ctq_setup and ctq_command and the variables ctq_program, ctq_script, ctq_run,
# ctq_heartbeat_timeout, ctq_grace_period and ctq_persistent. sshd gives each session its own process group, which
# `kill 0` signals.
trap : TERM PIPE HUP
trap 'kill -s KILL 0' USR1
exec 3<&0 </dev/null
ctq_known_pids=' '
# In bash and ksh, TMOUT would limit every `read`.
unset TMOUT

# Executes its arguments with default signal dispositions. A shell ignores INT and QUIT in a background command, and dash
# cannot undo that itself. env would take a program name with "=" for a variable.
ctq_exec() {
    trap - INT QUIT
    /usr/bin/env --default-signal /bin/sh -c : >/dev/null 2>&1 </dev/null || exec "$@"
    case $1 in *=* | -*) set -- /bin/sh -c 'exec "$@"' sh "$@" ;; esac
    exec /usr/bin/env --default-signal "$@"
}

ctq_add_pid() {
    case $ctq_known_pids in *" $1 "*) ;; *) ctq_known_pids="$ctq_known_pids$1 " ctq_has_new_pids=yes ;; esac
}

ctq_add_tagged_pids() {
    # shellcheck disable=SC2013
    for ctq_file in $(grep -ls "$ctq_run" /proc/[0-9]*/environ 2>/dev/null); do
        ctq_file=${ctq_file#/proc/}
        ctq_add_pid ${ctq_file%/*}
    done
}

# Sets ctq_live_pids to the command's live processes, and succeeds if there are any. These are the processes that have
# $ctq_run in their environment, are in this session but in another group or account, or descend from one of those.
# Without /proc, it finds only the command's first process.
ctq_find_processes() {
    ctq_add_tagged_pids
    ctq_has_new_pids=yes
    while [ -n "$ctq_has_new_pids" ]; do
        ctq_has_new_pids='' ctq_live_pids=''
        for ctq_file in /proc/[0-9]*/stat; do
            { read -r ctq_line <"$ctq_file"; } 2>/dev/null || continue
            # $1 to $5 are the pid, the state, the parent, the process group and the session.
            set -- ${ctq_line%% *} ${ctq_line##*) }
            [ "$2" != Z ] || continue
            case $ctq_known_pids in *" $3 "*) ctq_add_pid $1 ;; esac
            if [ "$5" = $$ ] && { [ "$4" != $$ ] || ! kill -s 0 $1 2>/dev/null; } && [ -d /proc/$1 ]; then ctq_add_pid $1; fi
            case $ctq_known_pids in *" $1 "*) ctq_live_pids="$ctq_live_pids $1" ;; esac
        done
    done
    if [ ! -d /proc/$$ ] && kill -s 0 $ctq_command_pid 2>/dev/null; then ctq_live_pids=" $ctq_command_pid"; fi
    [ -n "$ctq_live_pids" ]
}

# Sends TERM to the command's processes, and KILL after the grace period. Reports the processes that survive.
ctq_terminate_processes() {
    ctq_find_processes
    kill -s TERM -- $ctq_live_pids "-$ctq_command_pid" 2>/dev/null
    ctq_poll_count=0
    while [ -n "$ctq_live_pids" ] && [ $ctq_poll_count -le $((ctq_grace_period + 2)) ]; do
        [ $ctq_poll_count -le $ctq_grace_period ] || kill -s KILL -- $ctq_live_pids "-$ctq_command_pid" 2>/dev/null
        if [ $ctq_poll_count = 0 ]; then sleep 0.1 2>/dev/null; else sleep 1; fi
        ctq_poll_count=$((ctq_poll_count + 1))
        ctq_find_processes
    done
    [ -z "$ctq_live_pids" ] || echo "ctq: left$ctq_live_pids" >&2
}

ctq_report_and_exit() {
    printf '\001%s\001' "$ctq_run"
    echo "ctq: $1" >&2
    kill -s KILL 0
}

# Sends USR1 to the script after the heartbeat timeout. It starts before "ready", so a delayed "go" cannot start the
# command after the barrier has expired.
ctq_start_timer() {
    (exec 5>&- 9>&-; sleep $ctq_heartbeat_timeout; kill -s USR1 $$) >/dev/null 2>&1 &
    ctq_timer_pid=$!
}

# For a persistent command: opens the request pipe (write end 5, read end 4) and the answer pipe (7 and 6).
ctq_open_pipes() {
    ctq_directory=$(mktemp -d) && mkfifo "$ctq_directory/objects" "$ctq_directory/answers" || return
    # shellcheck disable=SC2094
    exec 8<>"$ctq_directory/objects" 4<"$ctq_directory/objects" 5>"$ctq_directory/objects"
    # shellcheck disable=SC2094
    exec 8<>"$ctq_directory/answers" 6<"$ctq_directory/answers" 7>"$ctq_directory/answers" 8>&-
    rm -r "$ctq_directory"
}

# For a persistent command: prints the inode, size and modification time of its program and its script.
ctq_print_version() (
    ctq_setup || exit
    for ctq_file in "$(command -v "$ctq_program")" "$ctq_script"; do
        [ ! -f "$ctq_file" ] || stat -L -c '%i %s %y' -- "$ctq_file" 2>/dev/null
    done
)

# Prefixes each answer with a marker. Answers and standard error share one stream, which preserves their order.
ctq_mark_answers() {
    trap '' TERM HUP
    while IFS= read -r ctq_line <&6 && [ "$ctq_line" != "$ctq_run" ]; do printf '\002%s\002%s\n' "$ctq_run" "$ctq_line"; done
}

# Handles the worker's messages. An unknown message or end of file terminates the command.
ctq_read_messages() {
    trap '' TERM PIPE HUP
    ctq_message=beat
    while :; do
        case $ctq_message in
        beat)
            kill -s KILL $ctq_timer_pid
            ctq_start_timer
            [ -z "$ctq_persistent" ] || [ "$(ctq_print_version)" = "$ctq_version" ] || echo 'ctq: changed' >&9
            ;;
        '>'*) echo 'ctq: given' >&9; printf '%s\n' "${ctq_message#?}" >&5 ;;
        end) exec 5>&- ;;
        *) break ;;
        esac
        IFS= read -r ctq_message <&3 || break
    done
    kill -s USR1 $$
}

# Flushes the last answers, and reports "unread" if a request remains in the command's input.
ctq_close_pipes() {
    [ -n "$ctq_persistent" ] || return 0
    kill -s KILL $ctq_listener_pid
    printf '%s\n%s\n' "$ctq_run" "$ctq_run" >&7
    wait $ctq_marker_pid
    if read -r ctq_line <&4; then echo 'ctq: unread' >&2; fi
}

(ctq_setup && command -v "$ctq_program") >/dev/null || ctq_report_and_exit missing
[ -z "$ctq_persistent" ] || ctq_open_pipes || exit
[ -z "$ctq_persistent" ] || ctq_version=$(ctq_print_version)
ctq_start_timer
echo 'ctq: ready' >&2
if ! read -r ctq_message <&3 || [ "$ctq_message" != go ]; then kill -s KILL 0; fi
if [ -n "$ctq_persistent" ]; then
    (exec 3<&- 5>&- 7>&-; ctq_mark_answers) &
    ctq_marker_pid=$!
    (export "${ctq_run?}"; exec 2>&1 <&4 >&7 3<&- 4<&- 5>&- 6<&- 7>&-; ctq_command) &
else
    (export "${ctq_run?}"; ctq_command) 2>&1 3<&- &
fi
ctq_command_pid=$!
echo "ctq: pid $ctq_command_pid" >&2
trap 'trap "" USR1; ctq_add_pid $ctq_command_pid; ctq_terminate_processes; ctq_close_pipes; ctq_report_and_exit stopped' USR1
(exec 9>&2 >/dev/null 2>&1; ctq_read_messages) &
ctq_listener_pid=$!
exec 5>&-
while wait $ctq_command_pid; ctq_status=$?; kill -s 0 $ctq_command_pid 2>/dev/null; do :; done
trap '' USR1
[ $ctq_status = 0 ] || ctq_add_tagged_pids
if [ $ctq_status -gt 128 ] || [ "$ctq_known_pids" != ' ' ]; then ctq_terminate_processes; fi
kill -s KILL -- "-$ctq_command_pid" 2>/dev/null
ctq_close_pipes
ctq_report_and_exit "ended $ctq_status"
