-- Replaces the row for each entry with chunks (ctq.packs) and a journal, and adds the segmented history.
-- data_migration.cpp then moves the entries and drops the old tables. Times are milliseconds since 1970 by the server's
-- clock.

lock table ctq.queues, ctq.sessions, ctq.entries, ctq.ready, ctq.holds, ctq.notes, ctq.lists;

-- A chunk of up to 1,000 lines of one enqueue. It is inserted with "first" null, which needs no lock. Once it is due,
-- ctq.admit assigns the queue's next entry ids to its lines, starting at "first". "gone" is a bitmap of deleted lines.
create table ctq.packs (
    id bigint generated always as identity primary key, queue bigint not null, first bigint,
    due bigint not null default 0, size bigint not null, is_compressed boolean not null default false,
    lines bytea not null, gone bytea not null default '');
create index packs_admitted on ctq.packs (queue, first) where first is not null;
create index packs_waiting on ctq.packs (queue, due) where first is null;
alter table ctq.packs alter lines set storage external;

-- The workers' changes to a queue's entries, as encoded records. A row with "is_summary" is a checkpoint, which
-- replaces all earlier rows. "keys" has the hashes of all objects that are claimed in the queue after this row. If
-- there are many, "key_filter" is a Bloom filter of them, so that most lookups need not read "keys".
create table ctq.journal (
    queue bigint, number bigint, is_summary boolean not null, keys bigint[] not null, key_filter bytea not null,
    records bytea not null, primary key (queue, number));
create index journal_summaries on ctq.journal (queue, number) where is_summary;
alter table ctq.journal alter records set storage external, alter keys set storage external,
    alter key_filter set storage external;

-- A server crash empties these unlogged tables. A session that is missing from ctq.intact_sessions may have lost its
-- latest claims in a crash. ctq.board is the shared key-value state.
create unlogged table ctq.intact_sessions (id bigint primary key);
create unlogged table ctq.board (topic bigint, key bigint, name bytea not null, value bytea not null, primary key (topic, key));

-- A history is a sequence of segments. A segment is a log in ctq.logs, split into rows like a list, until it is sealed
-- into one row of ctq.pieces.
create table ctq.histories (
    queue bigint primary key, first_segment bigint not null default 2, last_segment bigint not null default 2,
    pruned_until bigint not null default 0);
create table ctq.logs (
    queue bigint, segment bigint, until bigint, records bytea not null, primary key (queue, segment, until));
create table ctq.pieces (queue bigint, segment bigint, bytes bytea not null, primary key (queue, segment));
alter table ctq.logs alter records set storage external;
alter table ctq.pieces alter bytes set storage external;

-- Version 1 kept the newest history events as list 1. That list becomes segment 1, or segment 0 if its start was
-- pruned.
insert into ctq.histories (queue, first_segment)
    select queue, (min(until - length(records)) = 0)::int from ctq.lists where list = 1 group by queue;
insert into ctq.logs select queue, first_segment, until, records from ctq.lists join ctq.histories using (queue)
    where list = 1;
insert into ctq.logs select queue, last_segment, 0, '' from ctq.histories;
delete from ctq.lists where list = 1;
alter table ctq.lists add constraint upgrade_ctq_to_write_the_history check (list <> 1);


-- The queue's lock serializes changes to its journal, ticket, failed list and history. Producers never need it.
create function ctq.try_lock_queue(queue_id bigint) returns boolean language sql
    as $$ select pg_try_advisory_xact_lock(hashtext('ctq queue'), queue_id::int) $$;

-- Assigns entry ids to the chunks that are due, and returns the id of the queue's last entry.
create function ctq.admit(queue_id bigint) returns bigint language plpgsql as $$
declare last_id bigint; added bigint;
begin
    if exists (select from ctq.packs where queue = queue_id and first is null and due <= (select ctq.now())) then
        select last_entry into last_id from ctq.queues where id = queue_id for no key update;
        with due as (
            select id, due, size from ctq.packs
            where queue = queue_id and first is null and due <= (select ctq.now()) for update skip locked),
        placed as (
            update ctq.packs set first = last_id + place.before + 1
            from (select id, sum(size) over (order by due = 0, due, id) - size as before from due) place
            where packs.id = place.id returning size)
        select coalesce(sum(size), 0) into added from placed;
        update ctq.queues set last_entry = last_id + added, filled_since = ctq.now() where id = queue_id and added > 0;
    end if;
    return (select last_entry from ctq.queues where id = queue_id);
end $$;

-- Calls ctq.admit, and raises lock_not_available if the last entry id exceeds last_allowed.
create function ctq.admit_within(queue_id bigint, last_allowed bigint) returns void language plpgsql as $$
begin
    if ctq.admit(queue_id) > last_allowed then raise lock_not_available using message = 'the queue is full'; end if;
end $$;

-- Tests key_filter for key. Bits 0 to 2 of key select the bit within a byte, and the next 28 bits select the byte.
create function ctq.may_hold(key_filter bytea, key bigint) returns boolean language sql immutable as $$
    select case when length(key_filter) = 0 then true else
        get_bit(substr(key_filter, (key >> 3 & 268435455)::int % length(key_filter) + 1, 1), key & 7) = 1 end $$;

-- Returns true if any of the object hashes is claimed in a queue other than own_queue. The advisory lock blocks all
-- other claims and object barriers until the caller commits.
create function ctq.is_claimed(wanted bigint[], own_queue bigint) returns boolean language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('ctq barriers'), 0);
    if not exists (select from ctq.sessions where queue <> own_queue) then return false; end if;
    return exists (
        select from ctq.sessions s,
            lateral (select keys, key_filter from ctq.journal where queue = s.queue order by number desc limit 1) latest
        where s.queue <> own_queue and case
            when cardinality(wanted) > 8 then exists (select unnest(latest.keys) intersect select unnest(wanted))
            when exists (select from unnest(wanted) key where ctq.may_hold(latest.key_filter, key)) then latest.keys && wanted
            else false end);
end $$;

create function ctq.add_to_list(queue_id bigint, list_number bigint, added bytea) returns void language plpgsql as $$
begin
    insert into ctq.lists (queue, list, until, records)
    select queue_id, list_number, coalesce(max(until), 0) + length(added), added
    from ctq.lists where queue = queue_id and list = list_number;
end $$;

-- Appends events to the queue's current log, and returns the size of that log in bytes.
create function ctq.add_to_history(queue_id bigint, events bytea) returns bigint language plpgsql as $$
declare log bigint; size bigint;
begin
    select last_segment into log from ctq.histories where queue = queue_id;
    if not found then insert into ctq.histories (queue) values (queue_id) returning last_segment into log; end if;
    insert into ctq.logs (queue, segment, until, records)
    select queue_id, log, coalesce(max(until), 0) + length(events), events
    from ctq.logs where queue = queue_id and segment = log returning until into size;
    return size;
end $$;

-- Appends a journal row with its history events and failed-list records, unless there is a row after last_seen or one
-- of new_keys is barred. It is one statement, so a suspended client holds no lock. "result" is a Journal::AppendStatus.
create function ctq.append(queue_id bigint, last_seen bigint, new_records bytea, all_keys bigint[], their_filter bytea,
                           new_keys bigint[], events bytea, failures bytea, is_durable boolean,
                           out result bigint, out log_size bigint)
language plpgsql as $$
begin
    log_size = 0;
    if not ctq.try_lock_queue(queue_id) then result = 1; return; end if;
    if exists (select from ctq.journal where queue = queue_id and number > last_seen) then result = 2; return; end if;
    if cardinality(new_keys) > 0 then
        result = 3;
        if ctq.is_claimed(new_keys, queue_id) then return; end if;
        if exists (select from ctq.holds where key = any(new_keys)) then return; end if;
    end if;
    if not is_durable then set local synchronous_commit = off; end if;
    insert into ctq.journal (queue, number, is_summary, keys, key_filter, records)
    values (queue_id, last_seen + 1, false, all_keys, their_filter, new_records);
    if length(failures) > 0 then perform ctq.add_to_list(queue_id, 0, failures); end if;
    if length(events) > 0 then log_size = ctq.add_to_history(queue_id, events); end if;
    result = 0;
end $$;

-- Enqueues one entry in the caller's transaction, for applications and triggers. It validates its arguments as ctq
-- enqueue does.
create function ctq.enqueue(queue text, tasks text, object text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    stored_name bytea = convert_to(queue, 'UTF8');
    task_list text = btrim(regexp_replace(tasks, '[ \t]*,[ \t,]*', ',', 'g'), ',');
    line bytea = convert_to(concat_ws('|', regexp_replace(btrim(session_user), '[|\x01-\x1f\x7f]', '_', 'g'), ctq.now(), task_list, object), 'UTF8');
    problem text;
    queue_id bigint;
begin
    problem = case
        when queue is null or tasks is null or object is null then 'the queue, the tasks and the object may not be null'
        when length(stored_name) not between 1 and 200 then 'a queue''s name must have 1 to 200 bytes'
        when queue ~ '^[.-]|[/\x01-\x1f\x7f]' then 'a queue''s name may not begin with "." or "-", or hold "/" or a control character'
        when task_list = '' then 'the task is empty'
        when task_list ~ '[ "''|\x01-\x1f\x7f]|(^|,)-' then 'a task name may not hold a space, a quote, a bar or a control character, or begin with "-"'
        when object = '' then 'the object is empty'
        when object ~ '^-' then 'the object begins with "-", so a command would take it for an option'
        when object ~ '[|\x01-\x08\x0a-\x1f\x7f]' then 'the object may not hold a bar or a control character'
        when object ~ '^[ \t]|[ \t]$' then 'the object has a space at one end'
        when length(line) > 65536 then 'the entry is longer than 64 KiB' end;
    if problem is not null then raise invalid_parameter_value using message = 'ctq.enqueue: ' || problem; end if;
    loop
        select id into queue_id from ctq.queues where name = stored_name for key share;
        exit when found;
        insert into ctq.queues (name) values (stored_name) on conflict do nothing;
    end loop;
    insert into ctq.packs (queue, size, lines) values (queue_id, 1, line || '\x0a'::bytea);
    perform pg_notify('ctq', encode(stored_name, 'hex'));
end $$;
revoke all on function ctq.enqueue from public;

-- Grants each role the privileges on the new tables that it has on ctq.lists.
do $$ declare allowed record; begin
    for allowed in select (aclexplode(relacl)).* from pg_class where oid = 'ctq.lists'::regclass loop
        execute format('grant %s on ctq.packs, ctq.journal, ctq.intact_sessions, ctq.board, ctq.histories, ctq.logs, ctq.pieces to %s',
                       allowed.privilege_type, case allowed.grantee when 0 then 'public' else allowed.grantee::regrole::text end);
    end loop;
end $$;

-- Lets the database owner dump the schema and call ctq.enqueue.
grant usage on schema ctq to pg_database_owner;
grant select on all tables in schema ctq to pg_database_owner;
grant select on all sequences in schema ctq to pg_database_owner;
grant execute on function ctq.enqueue to pg_database_owner;
