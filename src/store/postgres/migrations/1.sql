-- The schema of ctq 1.0.0. The statements of a released migration never change; later migrations alter these tables.

create table ctq.version (version bigint not null);
insert into ctq.version values (1);

create function ctq.now() returns bigint language sql
    as 'select (date_part(''epoch'', clock_timestamp()) * 1000)::bigint';

-- Returns true if some connection holds the advisory lock "lifeline", the liveness lock of a process-scoped holder.
create function ctq.is_held(lifeline bigint) returns boolean language sql as $$
    select exists (select from pg_locks where locktype = 'advisory' and objsubid = 1
                   and (classid::bigint << 32 | objid::bigint) = lifeline) $$;

-- A transaction that adds or removes entries of a queue, or reserves it, locks the queue's row first.
create table ctq.queues (
    id bigint generated always as identity primary key,
    name bytea not null unique,
    last_entry bigint not null default 0,
    filled_since bigint not null default 0,
    paused_until bigint not null default 0);

-- "chain" groups the entries of one object in one queue: it is the object's hash XOR the queue id. A hash collision
-- only serializes two objects. "lane" is the hash of the fields that decide whether a worker has a free slot for the
-- entry.
create table ctq.entries (
    queue bigint, id bigint, chain bigint not null, lane bigint not null, line bytea not null, progress bytea,
    primary key (queue, id));
create index on ctq.entries (chain, id);

-- The first entry of each chain, unless it is claimed. Workers claim only from this table, so SKIP LOCKED never selects
-- a later entry of the same object.
create table ctq.ready (
    queue bigint, lane bigint, due bigint, id bigint, chain bigint not null,
    primary key (queue, lane, due, id));

-- A session is one worker's lease on its claims in one queue. Its notes are records that are not yet applied to
-- ctq.entries.
create table ctq.sessions (id bigint primary key, queue bigint not null, holder bytea not null, expires bigint not null);
create table ctq.notes (session bigint, number bigint, records bytea not null, primary key (session, number));

-- A barrier; "key" is the hash of "name". If "session" is set, the row is also a claim on "entry", whose duplicates up
-- to the id "horizon" were enqueued before it started.
create table ctq.holds (
    key bigint primary key, until bigint not null default 0,
    name bytea, holder bytea, lifeline bigint,
    session bigint, queue bigint, entry bigint, horizon bigint);

-- A ticket has delivered the entries with ids from firsts[i] to lasts[i], inclusive.
create table ctq.tickets (
    queue bigint primary key, number bigint not null, holder bytea not null, lifeline bigint not null,
    firsts bigint[], lasts bigint[]);
create table ctq.old_tickets (
    queue bigint, number bigint, lapsed boolean not null, ended bigint not null, primary key (queue, number));

-- Lists of records, split into rows. "until" is the byte offset at which a row ends. The failed list has "list" = 0.
create table ctq.lists (queue bigint, list bigint, until bigint, records bytea not null, primary key (queue, list, until));
alter table ctq.lists alter records set storage external;
alter table ctq.notes alter records set storage external;

create table ctq.receipts (queue bigint, receipt bigint, primary key (queue, receipt));
