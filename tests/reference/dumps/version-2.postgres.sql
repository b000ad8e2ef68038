-- A database at schema version 2. Every later deadheat must open it, so never edit this file.
CREATE TABLE public.dh_chat (
    id text NOT NULL,
    next_position bigint NOT NULL
);
CREATE TABLE public.dh_claim (
    message bigint NOT NULL,
    holder text NOT NULL,
    claimed_at bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.dh_entry (
    chat text NOT NULL,
    id text NOT NULL,
    "position" bigint NOT NULL,
    role text NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.dh_inbox (
    handle text NOT NULL,
    size bigint NOT NULL
);
CREATE TABLE public.dh_job (
    id bigint NOT NULL,
    queue text NOT NULL,
    job text NOT NULL,
    worker text,
    receipt text,
    held_until bigint DEFAULT 0 NOT NULL
);
CREATE SEQUENCE public.dh_job_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.dh_job_id_seq OWNED BY public.dh_job.id;
CREATE TABLE public.dh_member (
    room text NOT NULL,
    handle text NOT NULL
);
CREATE TABLE public.dh_message (
    id bigint NOT NULL,
    author text NOT NULL,
    room text,
    recipient text,
    body text NOT NULL,
    wins bigint DEFAULT 0 NOT NULL,
    CONSTRAINT dh_message_one_address CHECK (((room IS NULL) <> (recipient IS NULL)))
);
CREATE SEQUENCE public.dh_message_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.dh_message_id_seq OWNED BY public.dh_message.id;
CREATE TABLE public.dh_receipt (
    handle text NOT NULL,
    "position" bigint NOT NULL,
    kind text NOT NULL,
    message bigint NOT NULL,
    winner text NOT NULL
);
CREATE TABLE public.dh_store (
    version bigint NOT NULL,
    test_clock bigint
);
ALTER TABLE ONLY public.dh_job ALTER COLUMN id SET DEFAULT nextval('public.dh_job_id_seq'::regclass);
ALTER TABLE ONLY public.dh_message ALTER COLUMN id SET DEFAULT nextval('public.dh_message_id_seq'::regclass);
INSERT INTO public.dh_chat VALUES ('c', 2);
INSERT INTO public.dh_claim VALUES (1, 'a', 1798277999937, 1798278299937);
INSERT INTO public.dh_entry VALUES ('c', '1', 1, 'user', '{"id":"1","role":"user","text":"\u0000\u00e9"}');
INSERT INTO public.dh_inbox VALUES ('asker', 1);
INSERT INTO public.dh_job VALUES (2, 'q', 'waiting', NULL, NULL, 0);
INSERT INTO public.dh_job VALUES (1, 'q', 'running', 'a', 'f7b88a07d06ed95292ad510d', 1798278299937);
INSERT INTO public.dh_member VALUES ('room', 'a');
INSERT INTO public.dh_member VALUES ('room', 'b');
INSERT INTO public.dh_message VALUES (2, 'a', NULL, 'asker', '"I do"', 0);
INSERT INTO public.dh_message VALUES (1, 'asker', 'room', NULL, '"Who knows?"', 1);
INSERT INTO public.dh_receipt VALUES ('asker', 1, 'claimed', 1, 'a');
INSERT INTO public.dh_store VALUES (2, 1798277999937);
SELECT pg_catalog.setval('public.dh_job_id_seq', 2, true);
SELECT pg_catalog.setval('public.dh_message_id_seq', 2, true);
ALTER TABLE ONLY public.dh_chat
    ADD CONSTRAINT dh_chat_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dh_claim
    ADD CONSTRAINT dh_claim_pkey PRIMARY KEY (message);
ALTER TABLE ONLY public.dh_entry
    ADD CONSTRAINT dh_entry_pkey PRIMARY KEY (chat, id);
ALTER TABLE ONLY public.dh_entry
    ADD CONSTRAINT dh_entry_position UNIQUE (chat, "position");
ALTER TABLE ONLY public.dh_inbox
    ADD CONSTRAINT dh_inbox_pkey PRIMARY KEY (handle);
ALTER TABLE ONLY public.dh_job
    ADD CONSTRAINT dh_job_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dh_job
    ADD CONSTRAINT dh_job_unfinished UNIQUE (queue, job);
ALTER TABLE ONLY public.dh_member
    ADD CONSTRAINT dh_member_pkey PRIMARY KEY (room, handle);
ALTER TABLE ONLY public.dh_message
    ADD CONSTRAINT dh_message_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.dh_receipt
    ADD CONSTRAINT dh_receipt_pkey PRIMARY KEY (handle, "position");
CREATE INDEX dh_job_order ON public.dh_job USING btree (queue, id);
ALTER TABLE ONLY public.dh_claim
    ADD CONSTRAINT dh_claim_message_fkey FOREIGN KEY (message) REFERENCES public.dh_message(id);
ALTER TABLE ONLY public.dh_entry
    ADD CONSTRAINT dh_entry_chat_fkey FOREIGN KEY (chat) REFERENCES public.dh_chat(id);
