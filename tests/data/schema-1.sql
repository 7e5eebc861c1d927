SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA ctq;
CREATE FUNCTION ctq.is_held(lifeline bigint) RETURNS boolean
    LANGUAGE sql
    AS $$
    select exists (select from pg_locks where locktype = 'advisory' and objsubid = 1
                   and (classid::bigint << 32 | objid::bigint) = lifeline) $$;
CREATE FUNCTION ctq.now() RETURNS bigint
    LANGUAGE sql
    AS $$select (date_part('epoch', clock_timestamp()) * 1000)::bigint$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE ctq.entries (
    queue bigint NOT NULL,
    id bigint NOT NULL,
    chain bigint NOT NULL,
    lane bigint NOT NULL,
    line bytea NOT NULL,
    progress bytea
);
CREATE TABLE ctq.holds (
    key bigint NOT NULL,
    until bigint DEFAULT 0 NOT NULL,
    name bytea,
    holder bytea,
    lifeline bigint,
    session bigint,
    queue bigint,
    entry bigint,
    horizon bigint
);
CREATE TABLE ctq.lists (
    queue bigint NOT NULL,
    list bigint NOT NULL,
    until bigint NOT NULL,
    records bytea NOT NULL
);
ALTER TABLE ONLY ctq.lists ALTER COLUMN records SET STORAGE EXTERNAL;
CREATE TABLE ctq.notes (
    session bigint NOT NULL,
    number bigint NOT NULL,
    records bytea NOT NULL
);
ALTER TABLE ONLY ctq.notes ALTER COLUMN records SET STORAGE EXTERNAL;
CREATE TABLE ctq.old_tickets (
    queue bigint NOT NULL,
    number bigint NOT NULL,
    lapsed boolean NOT NULL,
    ended bigint NOT NULL
);
CREATE TABLE ctq.queues (
    id bigint NOT NULL,
    name bytea NOT NULL,
    last_entry bigint DEFAULT 0 NOT NULL,
    filled_since bigint DEFAULT 0 NOT NULL,
    paused_until bigint DEFAULT 0 NOT NULL
);
ALTER TABLE ctq.queues ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ctq.queues_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ctq.ready (
    queue bigint NOT NULL,
    lane bigint NOT NULL,
    due bigint NOT NULL,
    id bigint NOT NULL,
    chain bigint NOT NULL
);
CREATE TABLE ctq.receipts (
    queue bigint NOT NULL,
    receipt bigint NOT NULL
);
CREATE TABLE ctq.sessions (
    id bigint NOT NULL,
    queue bigint NOT NULL,
    holder bytea NOT NULL,
    expires bigint NOT NULL
);
CREATE TABLE ctq.tickets (
    queue bigint NOT NULL,
    number bigint NOT NULL,
    holder bytea NOT NULL,
    lifeline bigint NOT NULL,
    firsts bigint[],
    lasts bigint[]
);
CREATE TABLE ctq.version (
    version bigint NOT NULL
);
COPY ctq.entries (queue, id, chain, lane, line, progress) FROM stdin;
1	4	464398028446843334	-6380083655619486339	\\x7465737465727c313739393038313033393538327c747c736c6f77	\\x3109300931093137393930383131303030303109300930090961363961336561390a
1	5	-8185497799449721236	-6380083655619486339	\\x7465737465727c313739393038313033393632377c747c77616974696e67	\N
2	1	-4761636745693123043	-6380083655619486339	\\x7465737465727c313739393038313033393635377c747c74616b656e	\N
2	2	-7541367415697896237	-6380083655619486339	\\x7465737465727c313739393038313033393639307c747c6c617465	\N
\.
COPY ctq.holds (key, until, name, holder, lifeline, session, queue, entry, horizon) FROM stdin;
\.
COPY ctq.lists (queue, list, until, records) FROM stdin;
1	1	78	\\x31373939303831303339353638097465737465727c313739393038313033393439387c747c6f6e65097409737563636573730966696e69736865640931093834390909090934393530343536610a
1	0	89	\\x31373939303831303339353731097465737465727c313739393038313033393439387c747c6261640974096572726f72096661696c65640931093637380909657869742031096e6f20676f6f645c6e0966336139613561330a
1	1	167	\\x31373939303831303339353731097465737465727c313739393038313033393439387c747c6261640974096572726f72096661696c65640931093637380909657869742031096e6f20676f6f645c6e0966336139613561330a
1	1	245	\\x31373939303831303339363131097465737465727c313739393038313033393538327c747c74776f097409737563636573730966696e69736865640931093838300909090961633733663737320a
1	1	336	\\x31373939303831303339363134097465737465727c313739393038313033393538327c747c736c6f770974096572726f720970656e64696e670931093639360909657869742031096e6f20676f6f645c6e0961623035316534370a
\.
COPY ctq.notes (session, number, records) FROM stdin;
\.
COPY ctq.old_tickets (queue, number, lapsed, ended) FROM stdin;
\.
COPY ctq.queues (id, name, last_entry, filled_since, paused_until) FROM stdin;
1	\\x71	5	1799081039634	4503599627370496
2	\\x68656c64	2	1799081039697	0
\.
COPY ctq.ready (queue, lane, due, id, chain) FROM stdin;
1	-6380083655619486339	1799081100001	4	464398028446843334
1	-6380083655619486339	0	5	-8185497799449721236
2	-6380083655619486339	0	1	-4761636745693123043
2	-6380083655619486339	0	2	-7541367415697896237
\.
COPY ctq.receipts (queue, receipt) FROM stdin;
\.
COPY ctq.sessions (id, queue, holder, expires) FROM stdin;
\.
COPY ctq.tickets (queue, number, holder, lifeline, firsts, lasts) FROM stdin;
2	7	\\x63747120646571756575650974657374657240766d2c2070696420323837353809313739393038313033393637380930093009300933343363636462350a	7065709940676669	{1}	{1}
\.
COPY ctq.version (version) FROM stdin;
1
\.
SELECT pg_catalog.setval('ctq.queues_id_seq', 2, true);
ALTER TABLE ONLY ctq.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (queue, id);
ALTER TABLE ONLY ctq.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (key);
ALTER TABLE ONLY ctq.lists
    ADD CONSTRAINT lists_pkey PRIMARY KEY (queue, list, until);
ALTER TABLE ONLY ctq.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (session, number);
ALTER TABLE ONLY ctq.old_tickets
    ADD CONSTRAINT old_tickets_pkey PRIMARY KEY (queue, number);
ALTER TABLE ONLY ctq.queues
    ADD CONSTRAINT queues_name_key UNIQUE (name);
ALTER TABLE ONLY ctq.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (id);
ALTER TABLE ONLY ctq.ready
    ADD CONSTRAINT ready_pkey PRIMARY KEY (queue, lane, due, id);
ALTER TABLE ONLY ctq.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (queue, receipt);
ALTER TABLE ONLY ctq.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY ctq.tickets
    ADD CONSTRAINT tickets_pkey PRIMARY KEY (queue);
CREATE INDEX entries_chain_id_idx ON ctq.entries USING btree (chain, id);
