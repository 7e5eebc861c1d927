-- The store's statements. The build turns each into a constant in the namespace `sql`, named by the line above it.
-- Integers are bound as bigint and strings as bytea, so strings may contain any bytes. Times are milliseconds since
-- 1970.

-- ---- The connection ----

-- name: configure_connection
-- Overrides the role's defaults, which must not time out a long wait or change the isolation level. Table sizes change
-- faster than the planner's statistics, so plans are generic and avoid sequential scans. TCP keepalives make the server
-- release the liveness locks of an unreachable client.
select set_config('statement_timeout', '0', false), set_config('lock_timeout', '0', false),
    set_config('idle_in_transaction_session_timeout', '0', false), set_config('idle_session_timeout', '0', false),
    case when current_setting('transaction_timeout', true) is not null then set_config('transaction_timeout', '0', false) end,
    set_config('default_transaction_isolation', 'read committed', false), set_config('client_min_messages', 'warning', false),
    set_config('enable_seqscan', 'off', false), set_config('plan_cache_mode', 'force_generic_plan', false),
    set_config('jit', 'off', false), set_config('tcp_keepalives_idle', '30', false),
    set_config('tcp_keepalives_interval', '10', false), set_config('tcp_keepalives_count', '3', false),
    case when current_setting('synchronous_commit') = 'off' then set_config('synchronous_commit', 'on', false) end

-- name: begin
begin

-- name: begin_snapshot
begin isolation level repeatable read read only

-- name: commit
commit

-- name: set_idle_timeout
select set_config('idle_in_transaction_session_timeout', '10s', true)

-- name: set_lock_timeout
select set_config('lock_timeout', $1::text, true)

-- name: select_current_time
select (date_part('epoch', clock_timestamp()) * 1000)::bigint

-- name: acquire_liveness_lock
select pg_advisory_lock($1)

-- name: release_liveness_lock
select pg_advisory_unlock($1)

-- ---- The schema ----

-- name: select_schema_info
-- Whether the schema and its version table exist, the number of its data tables, and how many of those have no primary
-- key. Every command runs this, and looking up names costs the server less than a query of the catalog. The lock on
-- pg_namespace makes the server discard the names that it has cached, which an advisory lock does not.
select exists (select from pg_namespace where nspname = 'ctq'), to_regclass('ctq.version') is not null,
    count(to_regclass('ctq.' || name)), count(to_regclass('ctq.' || name)) - count(to_regclass('ctq.' || name || '_pkey'))
from unnest('{queues, packs, delayed_packs, journal, sessions, intact_sessions, holds, tickets, old_tickets, receipts,
    lists, histories, logs, pieces, board}'::text[]) name

-- name: select_schema_owner
select tableowner::text from pg_tables where schemaname = 'ctq' and tablename = 'version'

-- name: select_schema_version
-- If the version is $1, this also stores the schema's generation in the session, for ctq.check_generation.
select max(version), set_config('ctq.generation', max(xmin::text) filter (where version = $1), false) from ctq.version

-- name: check_generation
select ctq.check_generation()

-- name: acquire_generation_lock
-- Shows workers of later generations that this connection may have claims that their journals lack.
select pg_advisory_lock_shared(hashtext('ctq generation'), hashtext(current_setting('ctq.generation')))

-- name: has_workers_of_other_generation
select exists (
    select from pg_locks
    where locktype = 'advisory' and objsubid = 2 and classid = hashtext('ctq generation')::oid
        and objid <> hashtext(current_setting('ctq.generation'))::oid
        and database = (select oid from pg_database where datname = current_database()))

-- name: is_role_member
select pg_has_role(convert_from($1, getdatabaseencoding()), 'member')

-- name: set_local_role
select set_config('role', convert_from($1, getdatabaseencoding()), true)

-- ---- Queues ----

-- name: select_queue_name
select name from ctq.queues where id = $1

-- name: select_queue_names
select name from ctq.queues order by name

-- name: select_queue
select id, last_entry, filled_since, paused_until from ctq.queues where name = $1 and (select ctq.check_generation())

-- name: lock_queue_for_key_share
-- Prevents the deletion of the queue until the transaction ends, and blocks nothing else.
select id, last_entry, filled_since, paused_until from ctq.queues where name = $1 and (select ctq.check_generation())
for key share

-- name: insert_queue
insert into ctq.queues (name) values ($1) on conflict do nothing

-- name: insert_staged_queue
insert into ctq.queues (name, paused_until) values ($1, $2) returning id

-- name: rename_queue
update ctq.queues set name = $2 where id = $1

-- name: lock_entry_ids
-- Takes the row lock under which ctq.admit assigns entry ids.
select from ctq.queues where id = $1 for no key update

-- name: set_last_entry_id
update ctq.queues set last_entry = $2, filled_since = ctq.now() where id = $1 and last_entry < $2

-- name: lock_queue
select pg_advisory_xact_lock(hashtext('ctq queue'), $1::int)

-- name: try_lock_queue
select ctq.try_lock_queue($1)

-- name: notify_watchers
select pg_notify('ctq', encode(name, 'hex')) from ctq.queues where id = $1

-- name: update_queue_pause
update ctq.queues set paused_until = $2 where id = $1 returning pg_notify('ctq', encode(name, 'hex'))

-- name: lock_queue_for_deletion
select from ctq.queues where id = $1 for update

-- name: delete_queue
with sequenced as (delete from ctq.packs where queue = $1 and first is not null),
    unsequenced as (delete from ctq.packs where queue = $1 and first is null),
    delayed as (delete from ctq.delayed_packs where queue = $1),
    journal as (delete from ctq.journal where queue = $1),
    lists as (delete from ctq.lists where queue = $1), histories as (delete from ctq.histories where queue = $1),
    logs as (delete from ctq.logs where queue = $1), pieces as (delete from ctq.pieces where queue = $1),
    old_tickets as (delete from ctq.old_tickets where queue = $1)
delete from ctq.queues where id = $1

-- name: lock_receipt
select pg_advisory_xact_lock($1)

-- name: insert_receipt
insert into ctq.receipts (queue, receipt) values ($1, $2)

-- name: select_receipt
select from ctq.receipts where receipt = $1

-- name: delete_receipt
delete from ctq.receipts where receipt = $1

-- ---- Entry chunks ----

-- name: insert_chunk
with chunk as (
    insert into ctq.packs (queue, due, size, is_compressed, lines, is_forwarded) values ($1, $2, $3, $4 <> 0, $5, $6 <> 0)
    returning id)
insert into ctq.delayed_packs (id, queue, size) select id, $1, $3 from chunk where $2 > 0

-- name: insert_sequenced_chunk
insert into ctq.packs (queue, first, size, is_compressed, lines, enqueued, is_forwarded)
values ($1, $2, $3, $4 <> 0, $5, coalesce(nullif($6, 0), ctq.now()), $7 <> 0)

-- name: append_chunk_to_queue
-- Sequences and inserts a chunk. It inserts nothing if the queue $1 does not exist, if an earlier chunk is due to be
-- sequenced, or if the schema's generation has changed. It calls no PL/pgSQL, which a new connection would have to load.
with queue as (
    update ctq.queues set last_entry = last_entry + $2, filled_since = ctq.now()
    where name = $1 and (select xmin::text from ctq.version) = current_setting('ctq.generation')
        and (select min(due) from ctq.packs where queue = queues.id and first is null) <= ctq.now() is not true
    returning id, last_entry)
insert into ctq.packs (queue, first, size, is_compressed, lines) select id, last_entry - $2 + 1, $2, $3 <> 0, $4 from queue
returning pg_notify('ctq', encode($1, 'hex'))

-- name: insert_migrated_chunk
-- Runs on schema 2.
insert into ctq.packs (queue, first, size, is_compressed, lines, gone) values ($1, $2, $3, $4 <> 0, $5, $6)

-- name: select_lost_delayed_chunks
select id, size from ctq.delayed_packs where queue = $1 and not exists (select from ctq.packs where id = delayed_packs.id)
order by id

-- name: assign_entry_ids
-- The second column is read from the snapshot before ctq.admit runs, so it may be the due time of a chunk that this
-- statement sequences. The caller then polls once unnecessarily.
select ctq.admit($1, $2 <> 0), (select min(due) from ctq.packs where queue = $1 and first is null and due > 0)

-- name: assign_entry_ids_within
select ctq.admit_within($1, $2)

-- name: select_sequenced_chunks
select id, queue, first, due, size, is_compressed, lines, gone, enqueued, is_forwarded from ctq.packs
where queue = $1 and first > $2 and first <= $3 and (select ctq.check_generation()) order by first limit $4

-- name: select_unsequenced_chunk_ids
-- In the order in which ctq.admit would sequence them.
select id, due from ctq.packs where queue = $1 and first is null order by due = 0, due, id

-- name: lock_delayed_chunks
select id from ctq.packs where queue = $1 and first is null and due > 0 order by due, id for update

-- name: select_chunks_by_id
select id, queue, first, due, size, is_compressed, lines, gone, enqueued, is_forwarded from ctq.packs
where id = any($1) order by array_position($1, id)

-- name: count_sequenced_entries
select coalesce(sum(size - bit_count(gone)), 0)::bigint from ctq.packs where queue = $1 and first > $2

-- name: count_hidden_entries
-- The entries in the chunks that no scan reads, because they start at or below the journal's low watermark $2.
select coalesce(sum(size - bit_count(gone)), 0)::bigint from ctq.packs where queue = $1 and first <= $2

-- name: update_tombstones
update ctq.packs set gone = ($2)[array_position($1, id)] where id = any($1)

-- name: delete_chunks
with delayed as (delete from ctq.delayed_packs where id = any($1))
delete from ctq.packs where id = any($1)

-- ---- The journal ----

-- name: select_journal_rows
-- The rows after number $2, or from the latest checkpoint on if that is later.
select number, is_summary, records from ctq.journal
where queue = $1 and number >= greatest($2 + 1, (select max(number) from ctq.journal where queue = $1 and is_summary))
    and (select ctq.check_generation())
order by number

-- name: append_journal_row
select result, log_size from ctq.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11 <> 0)

-- name: append_to_corrupt_journal
-- Appends the records $2 without replaying the journal. The last row's objects stay barred while the queue has sessions.
insert into ctq.journal (queue, number, is_summary, keys, key_filter, records)
select queue, number + 1, false, keys, key_filter, $2 from ctq.journal where queue = $1 order by number desc limit 1

-- name: write_checkpoint
-- Replaces rows $2 to $3 with checkpoint row $3 + 1.
with replaced_rows as (delete from ctq.journal where queue = $1 and number between $2 and $3)
insert into ctq.journal (queue, number, is_summary, keys, key_filter, records) values ($1, $3 + 1, true, $4, $5, $6)

-- ---- Sessions ----

-- name: select_sessions
select id, queue, holder, expires, expires > ctq.now(), lease, unrenewed_for,
    incarnation <> ctq.get_incarnation()
from ctq.sessions order by expires desc

-- name: has_sessions_from_before_crash
-- A server crash empties ctq.intact_sessions, because it is unlogged.
select exists (select from ctq.sessions s where not exists (select from ctq.intact_sessions where id = s.id))

-- name: is_session_connected
select ctq.is_held($1)

-- name: insert_session
with intact as (insert into ctq.intact_sessions (id) values ($1))
insert into ctq.sessions (id, queue, holder, expires, lease) values ($1, $2, $3, ctq.now() + $4, $4)

-- name: renew_session
update ctq.sessions set expires = ctq.now() + lease, unrenewed_for = 0 where id = $1 and (select ctq.check_generation())

-- name: raise_unrenewed_time
-- Changes nothing if the session has been renewed since "expires" was $2.
update ctq.sessions set unrenewed_for = greatest(unrenewed_for, $3)
where id = (select id from ctq.sessions where id = $1 and expires = $2 for update skip locked)

-- name: mark_session_interrupted
update ctq.sessions set incarnation = ''
where id = (select id from ctq.sessions where id = $1 and not ctq.is_held($1) for update skip locked)

-- name: delete_session
-- Unless $2 is -1, deletes nothing if the session has been renewed since "expires" was $2.
with ended as (delete from ctq.sessions where id = $1 and $2 in (expires, -1) returning id),
    intact as (delete from ctq.intact_sessions where id in (table ended))
table ended

-- ---- Barriers other than claims ----

-- name: select_barriers
select key, name, holder, until, lifeline, lifeline > 0 and ctq.is_held(lifeline), ctq.now() from ctq.holds

-- name: select_barriers_by_key
select key, name, holder, until, lifeline, lifeline > 0 and ctq.is_held(lifeline), ctq.now() from ctq.holds
where key = any($1)

-- name: select_barrier_sample
-- Up to $2 rows from the key $1 on, wrapping around at the highest key.
select key, name, holder, until, lifeline, lifeline > 0 and ctq.is_held(lifeline), ctq.now()
from ((select * from ctq.holds where key >= $1 order by key limit $2)
      union all (select * from ctq.holds where key < $1 order by key limit $2) limit $2) sample

-- name: delete_unlocked_barrier
-- Like delete_barriers, but skips a row that another transaction has locked.
delete from ctq.holds
where key = (select key from ctq.holds where key = $1 and lifeline = $2 and until <= $3 for update skip locked)

-- name: insert_barrier
-- Inserts nothing if the key has a row, or if $6 is true and the key is claimed in some queue.
insert into ctq.holds (key, until, name, holder, lifeline)
select $1, $2, $3, $4, $5
where ctq.check_generation() and case when $6 = 0 then true else not ctq.is_claimed(array[$1], 0) end
on conflict do nothing

-- name: upsert_barriers
-- Updates an existing row only if its lock id is $6, so that it never overwrites the barrier of another holder.
insert into ctq.holds (key, until, name, holder, lifeline)
select distinct on (key) key, $3, name, $4, $5 from unnest($1, $2) objects (key, name)
on conflict (key) do update set until = excluded.until, holder = excluded.holder, lifeline = excluded.lifeline
where holds.lifeline = $6

-- name: delete_barriers
-- Deletes only the rows that have lock id $2 and have not been extended past $3.
delete from ctq.holds where key = any($1) and lifeline = $2 and until <= $3

-- ---- Tickets ----

-- name: select_ticket
select number, holder, ctq.is_held(lifeline), ctq.now() from ctq.tickets where queue = $1

-- name: select_own_ticket
select from ctq.tickets where queue = $1 and lifeline = $2

-- name: insert_ticket
insert into ctq.tickets (queue, number, holder, lifeline) values ($1, $2, $3, $4)

-- name: update_ticket
update ctq.tickets set holder = $3, firsts = $4, lasts = $5, delivery_numbers = $6 where queue = $1 and lifeline = $2

-- name: select_ticket_ranges
select unnest(firsts), unnest(lasts) from ctq.tickets where queue = $1

-- name: select_delivery_numbers
select delivery_numbers from ctq.tickets where queue = $1

-- name: delete_ticket
delete from ctq.tickets where queue = $1

-- name: select_retired_tickets
select number, lapsed from ctq.old_tickets where queue = $1 order by ended

-- name: delete_retired_tickets
delete from ctq.old_tickets where queue = $1

-- name: insert_retired_tickets
-- $2 has the empty tickets and $3 the expired ones, each oldest first.
insert into ctq.old_tickets (queue, number, lapsed, ended)
select $1, number, number = any($3), ordinal from unnest($2 || $3) with ordinality retired (number, ordinal)

-- ---- Lists and the history ----

-- name: select_list_records
-- The last row of the failed list has no records, and ends at the list's recorded length.
select until, records, false from ctq.lists where queue = $1 and list = $2 and until > $3
union all select failed_list_size, '', true from ctq.histories where queue = $1 and $2 = 0 and failed_list_size > $3
order by 1, 3

-- name: append_to_list
select ctq.add_to_list($1, $2, $3)

-- name: delete_list_records
with size as (update ctq.histories set failed_list_size = 0 where queue = $1 and $2 = 0)
delete from ctq.lists where queue = $1 and list = $2

-- name: append_to_history
select ctq.add_to_history($1, $2, $3, $4)
-- name: save_history_head
select ctq.save_history_head($1, $2 <> 0)
-- name: select_unmigrated_histories
select queue from ctq.histories where head_digest is null
-- name: set_history_head
update ctq.histories set last_segment = $2, head_offset = 0, head_event_count = $3, head_digest = $4 where queue = $1

-- name: insert_history
insert into ctq.histories (queue, first_segment, last_segment, pruned_until, pruned_count, head_offset, head_event_count,
    head_digest, gap_starts, gap_ends, pruned_entry_filter)
values ($1, $2, $3, $4, $5, $6, $7, nullif($8, ''), $9, $10, $11)

-- name: insert_whole_log
insert into ctq.logs (queue, segment, until, records, event_count, digest) values ($1, $2, length($3), $3, $4, $5)

-- name: select_history_gaps
select gap_start, gap_end from ctq.histories, unnest(gap_starts, gap_ends) gap (gap_start, gap_end)
where queue = $1 and gap_end >= pruned_until

-- name: select_segment_range
select first_segment, last_segment, pruned_until, pruned_count, head_offset, head_event_count,
    coalesce(encode(head_digest, 'hex'), '')
from ctq.histories where queue = $1

-- name: select_unsealed_logs
-- Logs are sealed in ascending order, so only those after the last sealed segment are checked.
select number from ctq.histories, generate_series(
    greatest(first_segment, (select max(segment) + 1 from ctq.pieces where queue = $1)), last_segment - 1) number
where queue = $1 and exists (select from ctq.logs where queue = $1 and segment = number)

-- name: select_history_size
select (select coalesce(sum(length(bytes)), 0) from ctq.pieces where queue = $1)
    + (select coalesce(sum(length(records)), 0) from ctq.logs where queue = $1)

-- name: select_segment
-- $3 limits the bytes of a sealed segment. One statement has one snapshot, so it finds either the log or the sealed
-- segment that replaces it.
select -1::bigint, substr(bytes, 1, $3::int) from ctq.pieces where queue = $1 and segment = $2
union all select until, records from ctq.logs where queue = $1 and segment = $2 order by 1

-- name: close_log
-- Starts segment $2 + 1, unless $2 is no longer the last segment or another transaction holds the queue's lock.
select ctq.save_history_head($1, true) from ctq.histories
where queue = $1 and last_segment = $2 and ctq.try_lock_queue($1)

-- name: close_full_log
-- Starts a new segment if the last one has at least $2 bytes and the queue's lock is free.
select ctq.save_history_head($1, true) from ctq.histories h
where queue = $1 and (select max(until) from ctq.logs where queue = $1 and segment = h.last_segment) >= $2
    and ctq.try_lock_queue($1)

-- name: replace_segment
with log as (delete from ctq.logs where queue = $1 and segment = $2)
insert into ctq.pieces (queue, segment, bytes) select $1, $2, $3 from ctq.histories where queue = $1 and first_segment <= $2
on conflict (queue, segment) do update set bytes = excluded.bytes

-- name: prune_segments
-- Deletes the segments before $2. Does nothing if another transaction holds the queue's lock.
with locked as (select where ctq.try_lock_queue($1)),
    logs as (delete from ctq.logs where queue = $1 and segment < $2 and exists (table locked)),
    pieces as (delete from ctq.pieces where queue = $1 and segment < $2 and exists (table locked))
update ctq.histories set first_segment = greatest(first_segment, $2), pruned_until = $3,
    pruned_count = greatest(pruned_count, $4),
    pruned_entry_filter = case when $4 >= pruned_count then $5 else pruned_entry_filter end
where queue = $1 and exists (table locked)

-- name: select_pruned_entry_filter
select pruned_entry_filter from ctq.histories where queue = $1

-- ---- Shared state ----

-- name: select_value
select value from ctq.board where topic = $1 and key = $2

-- name: select_key_space
select name, value from ctq.board where topic = $1

-- name: insert_value
insert into ctq.board (topic, key, name, value) select $1, $2, $3, $4 where ctq.check_generation() on conflict do nothing

-- name: update_value
update ctq.board set value = $4 where topic = $1 and key = $2 and value = $3

-- name: delete_value
delete from ctq.board where topic = $1 and key = $2 and value = $3
