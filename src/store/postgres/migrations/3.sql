-- Adds the history's hash chain. migrate_histories then converts the stored segments, and sets each history's head.

-- The head is the end of the durable events: the length of the last segment's log, and the chain position there. It is
-- kept apart from ctq.logs, so that it reveals the loss of rows. The digest is null until the history is migrated.
alter table ctq.histories
    add head_offset bigint not null default 0,
    add head_event_count bigint not null default 0,
    add head_digest bytea,
    add pruned_count bigint not null default 0,
    add pruned_entry_filter bytea not null default '';
alter table ctq.histories alter head_digest set default decode(repeat('00', 32), 'hex');
-- The intervals in which a queue directory of format 2 dropped events, for a history that was imported from one.
alter table ctq.histories add gap_starts bigint[], add gap_ends bigint[];
-- The chain position after each row.
alter table ctq.logs add event_count bigint, add digest bytea;

-- Which of a ticket's entries are duplicates, in the encoding of queue/release_events.hpp.
alter table ctq.tickets add delivery_numbers bytea;
alter table ctq.tickets alter delivery_numbers set storage external;

-- Moves the head to the last row of the last log, and with close_log to the start of a new segment.
create function ctq.save_history_head(queue_id bigint, close_log boolean) returns void language plpgsql as $$
begin
    update ctq.histories h
    set last_segment = last_segment + close_log::int, head_offset = case when close_log then 0 else last_row.until end,
        head_event_count = last_row.event_count, head_digest = last_row.digest
    from (select segment, until, event_count, digest from ctq.logs
          where queue = queue_id and segment = (select last_segment from ctq.histories where queue = queue_id)
          order by until desc limit 1) last_row
    where h.queue = queue_id and h.last_segment = last_row.segment
        and (last_row.until > h.head_offset or close_log and last_row.until = h.head_offset);
end $$;

-- Appends one commit to the last log, in the format of history/chain.hpp, and returns the log's new length. The caller
-- holds the queue's lock.
drop function ctq.append, ctq.add_to_history;
create function ctq.add_to_history(queue_id bigint, events bytea, commit_line bytea, added_count bigint)
returns bigint language plpgsql as $$
declare
    history ctq.histories;
    log_size bigint;
    last_count bigint;
    last_digest bytea;
    log_header bytea = '';
begin
    select * into history from ctq.histories where queue = queue_id;
    if not found then insert into ctq.histories (queue) values (queue_id) returning * into history; end if;
    select until, event_count, digest into log_size, last_count, last_digest from ctq.logs
    where queue = queue_id and segment = history.last_segment order by until desc limit 1;
    if coalesce(log_size, 0) < history.head_offset then
        -- Rows are lost. The chain continues from the head in a new segment, so that the loss stays evident.
        update ctq.histories set last_segment = last_segment + 1, head_offset = 0 where queue = queue_id
        returning * into history;
        log_size = null;
    end if;
    if log_size is null then
        last_count = history.head_event_count;
        last_digest = history.head_digest;
        log_header = convert_to(format(e'\tlog\t%s\t%s\n', last_count, encode(last_digest, 'hex')), 'UTF8');
    end if;
    log_size = coalesce(log_size, 0) + length(log_header) + length(events) + length(commit_line);
    insert into ctq.logs (queue, segment, until, records, event_count, digest)
    values (queue_id, history.last_segment, log_size, log_header || events || commit_line, last_count + added_count,
            sha256(last_digest || events));
    return log_size;
end $$;

-- Adds a row to a journal with the events that go with it, unless the caller has missed a row or claims a barred object.
-- It is one statement, so a client that is stopped holds no lock. The values of result are those of journal.hpp.
create function ctq.append(queue_id bigint, last_seen bigint, new_records bytea, all_keys bigint[], their_filter bytea,
                           new_keys bigint[], events bytea, commit_line bytea, event_count bigint, failures bytea,
                           is_durable boolean, out result bigint, out log_size bigint) language plpgsql as $$
begin
    log_size = 0;
    if not ctq.try_lock_queue(queue_id) then result = 1; return; end if;
    case sign(coalesce((select max(number) from ctq.journal where queue = queue_id), 0) - last_seen)
        when 1 then result = 2; return;
        when -1 then raise operator_intervention using message = 'rows of ctq.journal were removed by another program';
        else null;
    end case;
    if cardinality(new_keys) > 0 then
        result = 3;
        if ctq.is_claimed(new_keys, queue_id) then return; end if;
        if exists (select from ctq.holds where key = any(new_keys)) then return; end if;
    end if;
    if not is_durable then set local synchronous_commit = off; end if;
    insert into ctq.journal (queue, number, is_summary, keys, key_filter, records)
    values (queue_id, last_seen + 1, false, all_keys, their_filter, new_records);
    if length(failures) > 0 then perform ctq.add_to_list(queue_id, 0, failures); end if;
    if length(events) > 0 then log_size = ctq.add_to_history(queue_id, events, commit_line, event_count); end if;
    if is_durable then perform ctq.save_history_head(queue_id, false); end if;
    result = 0;
end $$;

-- A publication refuses updates of a table that has no replica identity.
alter table ctq.version add primary key (version);

-- The schema's generation is the id of the transaction that wrote the row of ctq.version, so every restore and every
-- migration changes it. A client stores the generation that its caches describe in the setting ctq.generation.
create function ctq.check_generation() returns boolean language plpgsql stable as $$
begin
    if current_setting('ctq.generation', true) <> ''
        and not exists (select from ctq.version where xmin::text = current_setting('ctq.generation', true)) then
        raise operator_intervention using message = 'its schema ctq was restored or replaced';
    end if;
    return true;
end $$;

-- A caller that does not wait for the queue's lock has other queues to serve, so it does not wait for row locks either.
create or replace function ctq.try_lock_queue(queue_id bigint) returns boolean language plpgsql as $$
begin
    set local lock_timeout = '100ms';
    return ctq.check_generation() and pg_try_advisory_xact_lock(hashtext('ctq queue'), queue_id::int);
end $$;

-- Changes with each start of the server and each generation of the schema.
create function ctq.get_incarnation() returns text language sql stable
    as $$ select concat(date_part('epoch', pg_postmaster_start_time()), ' ', current_setting('ctq.generation', true)) $$;

-- "lease" is the duration of a session's lease. "unrenewed_for" is a lower bound on the time since its last renewal,
-- measured by the steady clocks of other clients. "incarnation" is '' if the worker has outlived its connection.
alter table ctq.sessions
    add lease bigint not null default 15000,
    add unrenewed_for bigint not null default 0,
    add incarnation text not null default ctq.get_incarnation();

-- "enqueued" is null for a chunk from an earlier schema. A forwarded chunk's entries were in a directory before that.
alter table ctq.packs add enqueued bigint, add is_forwarded boolean not null default false;
alter table ctq.packs alter enqueued set default ctq.now();

-- An index of the delayed chunks that have no entry ids yet. It reveals the loss of their rows in ctq.packs.
create table ctq.delayed_packs (id bigint primary key, queue bigint not null, size bigint not null);
create index on ctq.delayed_packs (queue);
insert into ctq.delayed_packs select id, queue, size from ctq.packs where first is null and due > 0;
do $$ declare allowed record; begin
    for allowed in select (aclexplode(relacl)).* from pg_class where oid = 'ctq.packs'::regclass loop
        execute format('grant %s on ctq.delayed_packs to %s', allowed.privilege_type,
                       case allowed.grantee when 0 then 'public' else allowed.grantee::regrole::text end);
    end loop;
end $$;

-- Assigns entry ids to the chunks that are due, and returns the id of the queue's last entry. Without should_wait, it
-- returns -1 if a chunk is due and another transaction has locked the queue's row.
drop function ctq.admit;
create function ctq.admit(queue_id bigint, should_wait boolean default true) returns bigint language plpgsql as $$
declare last_id bigint; added bigint;
begin
    perform ctq.check_generation();
    if exists (select from ctq.packs where queue = queue_id and first is null and due <= (select ctq.now())) then
        if not should_wait then
            perform from ctq.queues where id = queue_id for no key update skip locked;
            if not found then return -1; end if;
        end if;
        select last_entry into last_id from ctq.queues where id = queue_id for no key update;
        with due as (
            select id, due, size from ctq.packs
            where queue = queue_id and first is null and due <= (select ctq.now()) for update skip locked),
        placed as (
            update ctq.packs set first = last_id + place.before + 1
            from (select id, sum(size) over (order by due = 0, due, id) - size as before from due) place
            where packs.id = place.id returning size),
        undelayed as (delete from ctq.delayed_packs where id = any(array(select id from due where due > 0)))
        select coalesce(sum(size), 0) into added from placed;
        update ctq.queues set last_entry = last_id + added, filled_since = ctq.now() where id = queue_id and added > 0;
    end if;
    return (select last_entry from ctq.queues where id = queue_id);
end $$;

-- The length of the failed list is kept apart from ctq.lists, so that it reveals the loss of the last rows.
alter table ctq.histories add failed_list_size bigint not null default 0;
insert into ctq.histories (queue, failed_list_size) select queue, max(until) from ctq.lists where list = 0 group by queue
on conflict (queue) do update set failed_list_size = excluded.failed_list_size;

create or replace function ctq.add_to_list(queue_id bigint, list_number bigint, added bytea) returns void
language plpgsql as $$
declare list_size bigint;
begin
    list_size = length(added) + greatest(0,
        (select max(until) from ctq.lists where queue = queue_id and list = list_number),
        (select failed_list_size from ctq.histories where queue = queue_id and list_number = 0));
    insert into ctq.lists (queue, list, until, records) values (queue_id, list_number, list_size, added);
    insert into ctq.histories (queue, failed_list_size) select queue_id, list_size where list_number = 0
    on conflict (queue) do update set failed_list_size = excluded.failed_list_size;
end $$;
