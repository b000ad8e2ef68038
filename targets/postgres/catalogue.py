"""What a snapshot asks PostgreSQL about the objects in a database.

Objects with an oid of 16384 or more are the user's. Temporary ones belong to a session, not to the
database.
"""

_RELATIONS = "SELECT oid FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'"
_SCHEMAS = "SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_'"
#: The transaction that last wrote a catalogue row, which changes whenever the row does.
_VERSION = "xmin::text::int8"
_DATABASE = "(SELECT oid FROM pg_database WHERE datname = current_database())"
#: The schema `public` is built in, and has the oid 2200.
_COMMENTED = "(objoid >= 16384 OR (objoid = 2200 AND classoid = 'pg_namespace'::regclass))"
_CONTENTS = "md5(lo_get(oid))"
_NEVER_BUILT_IN = (
    *("enum", "policy", "extension", "inherits", "default_acl", "event_trigger", "statistic_ext"),
    *("publication_rel", "foreign_data_wrapper", "foreign_server", "foreign_table"),
)
_PARTLY_BUILT_IN = ("collation", "cast", "operator", "opclass", "ts_config", "ts_dict")

#: A checksum that changes with any DDL. It ignores what a restore does: TRUNCATE, and turning a
#: trigger, a rule or a publication off and on again.
SCHEMA_CHECKSUM = "concat_ws(' ', {})".format(
    ", ".join(
        f"(SELECT count(*) || ':' || coalesce(sum({mark}), 0) FROM {rows})"
        for mark, rows in (
            (
                "hashtext(concat(oid, relname, relnamespace, relkind, relnatts, relchecks,"
                " relrowsecurity, relforcerowsecurity, relispartition, relispopulated, relacl,"
                " relowner, reloptions, relpersistence, relreplident, reltablespace, relam))",
                "pg_class WHERE oid >= 16384 AND relpersistence <> 't'",
            ),
            (_VERSION, f"pg_attribute WHERE attrelid = ANY(ARRAY({_RELATIONS})) AND attnum > 0"),
            (_VERSION, f"pg_constraint WHERE oid >= 16384 AND connamespace IN ({_SCHEMAS})"),
            (_VERSION, f"pg_proc WHERE oid >= 16384 AND pronamespace IN ({_SCHEMAS})"),
            (_VERSION, f"pg_type WHERE oid >= 16384 AND typnamespace IN ({_SCHEMAS})"),
            ("oid::int8", f"pg_attrdef WHERE adrelid IN ({_RELATIONS})"),
            ("hashtext(concat(oid, tgname, tgenabled, tgfoid, tgargs, tgqual))", "pg_trigger"),
            ("hashtext(concat(rulename, ev_enabled, ev_action))", "pg_rewrite WHERE oid >= 16384"),
            (
                "hashtext(concat(indexrelid, indisvalid, indisclustered, indisreplident))",
                f"pg_index WHERE indexrelid = ANY(ARRAY({_RELATIONS}))",
            ),
            (
                "hashtext(concat(seqtypid, seqstart, seqincrement, seqmin, seqmax, seqcache,"
                " seqcycle))",
                f"pg_sequence WHERE seqrelid IN ({_RELATIONS})",
            ),
            ("hashtext(p::text)", "pg_publication p"),
            (_VERSION, "pg_namespace WHERE nspname !~ '^pg_'"),
            (_VERSION, f"pg_description WHERE {_COMMENTED}"),
            (_VERSION, f"pg_shdescription WHERE objoid = {_DATABASE}"),
            (_VERSION, f"pg_db_role_setting WHERE setdatabase = {_DATABASE}"),
            (f"{_VERSION} + hashtext({_CONTENTS})", "pg_largeobject_metadata"),
            *((_VERSION, f"pg_{name}") for name in _NEVER_BUILT_IN),
            *((_VERSION, f"pg_{name} WHERE oid >= 16384") for name in _PARTLY_BUILT_IN),
        )
    )
)

#: A line for each thing that the schema defines, with no oid in it, so that two set-ups compare.
DEFINITIONS = f"""
WITH relation AS (SELECT * FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't')
SELECT concat_ws(' ', CASE relkind WHEN 'v' THEN 'view' WHEN 'S' THEN 'sequence' ELSE 'table' END,
    oid::regclass, relacl, reloptions, CASE WHEN relrowsecurity THEN 'with row security' END,
    CASE WHEN relkind IN ('v', 'm') THEN pg_get_viewdef(oid) END)
FROM relation WHERE relkind NOT IN ('i', 'I', 't')
UNION ALL SELECT pg_get_indexdef(oid) FROM relation
    WHERE relkind IN ('i', 'I') AND relnamespace IN ({_SCHEMAS})
UNION ALL SELECT concat_ws(' ', 'column', attrelid::regclass || '.' || attname,
    format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'not null' END,
    (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
     WHERE (adrelid, adnum) = (attrelid, attnum)))
FROM pg_attribute JOIN relation ON oid = attrelid
    WHERE attnum > 0 AND NOT attisdropped AND relkind IN ('r', 'p', 'f', 'c')
UNION ALL SELECT concat_ws(' ', 'constraint on', conrelid::regclass, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE oid >= 16384 AND connamespace IN ({_SCHEMAS})
UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
UNION ALL SELECT concat_ws(' ', 'function', oid::regprocedure, md5(prosrc), proacl)
    FROM pg_proc WHERE oid >= 16384 AND pronamespace IN ({_SCHEMAS})
UNION ALL SELECT concat_ws(' ', 'type', oid::regtype,
    (SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
    FROM pg_type t
    WHERE oid >= 16384 AND typtype IN ('e', 'd', 'r') AND typnamespace IN ({_SCHEMAS})
UNION ALL SELECT concat_ws(' ', 'schema', nspname, nspacl) FROM pg_namespace WHERE nspname !~ '^pg_'
UNION ALL SELECT concat('comment on ', pg_describe_object(classoid, objoid, objsubid), ': ',
    description) FROM pg_description WHERE {_COMMENTED}
UNION ALL SELECT 'comment on the database: ' || description
    FROM pg_shdescription WHERE objoid = {_DATABASE}
UNION ALL SELECT 'setting ' || unnest(setconfig)
    FROM pg_db_role_setting WHERE setdatabase = {_DATABASE}
UNION ALL SELECT 'large object ' || {_CONTENTS} FROM pg_largeobject_metadata
UNION ALL SELECT 'default privileges ' || defaclacl::text FROM pg_default_acl
""" + "".join(
    f"UNION ALL SELECT pg_describe_object(tableoid, oid, 0) FROM pg_{name} WHERE oid >= 16384\n"
    for name in (
        "policy",
        "extension",
        "event_trigger",
        "publication",
        "foreign_server",
        *_PARTLY_BUILT_IN,
    )
)

#: oid, name, whether it is a materialised view, the columns that take a value, whether row
#: security would hide rows from us, and the columns of floating-point numbers.
TABLES = f"""
SELECT oid, oid::regclass::text, relkind = 'm',
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
    row_security_active(oid),
    ARRAY(SELECT attname::text FROM pg_attribute
          WHERE attrelid = c.oid AND atttypid IN ('real'::regtype, 'double precision'::regtype))
FROM pg_class c
WHERE oid IN ({_RELATIONS}) AND relkind IN ('r', 'm') AND relispopulated
    AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
ORDER BY 1
"""

#: oid, name, step, the value at which it ends, and how many values a session takes at once.
SEQUENCES = f"""
SELECT seqrelid, seqrelid::regclass::text, seqincrement,
    CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END, seqcache
FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
WHERE seqrelid IN ({_RELATIONS}) AND has_schema_privilege(relnamespace, 'USAGE')
    AND has_sequence_privilege(seqrelid, 'SELECT') AND has_sequence_privilege(seqrelid, 'UPDATE')
ORDER BY 1
"""

#: Emptying the first table of a pair means emptying the second.
DEPENDENTS = """
SELECT confrelid, conrelid FROM pg_constraint WHERE contype = 'f'
UNION SELECT inhparent, inhrelid FROM pg_inherits
UNION SELECT inhrelid, inhparent FROM pg_inherits
"""

#: The triggers and rules that our own writes would set off: table, what, and how it is enabled.
TRIGGERS_AND_RULES = """
SELECT relation, what, CASE state WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' ELSE '' END
FROM (
    SELECT tgrelid, 'TRIGGER ' || quote_ident(tgname), tgenabled
    FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL
    SELECT ev_class, 'RULE ' || quote_ident(rulename), ev_enabled
    FROM pg_rewrite WHERE oid >= 16384 AND ev_type <> '1'
) AS reaction (relation, what, state)
WHERE state IN ('A', CASE current_setting('session_replication_role')
    WHEN 'replica' THEN 'R' ELSE 'O' END::"char")
"""

#: The publications that our own DELETE would go to, and what each publishes. The server refuses to
#: delete from a published table that has no key.
PUBLICATIONS = """
SELECT quote_ident(pubname), concat_ws(',', 'delete', CASE WHEN pubinsert THEN 'insert' END,
    CASE WHEN pubupdate THEN 'update' END, CASE WHEN pubtruncate THEN 'truncate' END)
FROM pg_publication WHERE pubdelete AND pg_has_role(pubowner, 'USAGE')
"""

#: The statement that drops each object that is no part of another, oldest first.
OBJECTS = """
SELECT objid, CASE type WHEN 'large object' THEN format('SELECT lo_unlink(%s)', objid)
    ELSE format('DROP %s IF EXISTS %s CASCADE', replace(type, ' object', ''), identity) END
FROM (
    SELECT classid, objid FROM pg_depend WHERE objid >= 16384
    GROUP BY classid, objid HAVING NOT bool_or(deptype IN ('i', 'e') AND objsubid = 0
        AND (classid, objid) <> (refclassid, refobjid))
    UNION SELECT tableoid, oid FROM pg_namespace WHERE oid >= 16384 AND nspname !~ '^pg_'
    UNION SELECT tableoid, oid FROM pg_publication
    UNION SELECT tableoid, oid FROM pg_foreign_data_wrapper
    UNION SELECT 'pg_largeobject'::regclass, oid FROM pg_largeobject_metadata
) AS object, pg_identify_object(classid, objid, 0)
WHERE coalesce(schema, '') !~ '^pg_' AND type !~ 'constraint|default'
ORDER BY objid
"""

#: The columns that draw from a sequence, and those that refer to them.
KEYS = """
WITH RECURSIVE key (relation, number, sequence, draws) AS (
    SELECT refobjid, refobjsubid::int2, objid, true
    FROM pg_depend JOIN pg_sequence ON seqrelid = objid
    WHERE classid = 'pg_class'::regclass AND refobjsubid > 0
    UNION
    SELECT adrelid, adnum, refobjid, true FROM pg_attrdef d
    JOIN pg_depend ON classid = d.tableoid AND objid = d.oid JOIN pg_sequence ON seqrelid = refobjid
    UNION
    SELECT conrelid, conkey[array_position(confkey, number)], sequence, false
    FROM key JOIN pg_constraint ON confrelid = relation AND number = ANY(confkey)
)
SELECT relation::regclass::text, attname, sequence, sequence::regclass::text, draws
FROM key JOIN pg_attribute ON attrelid = relation AND attnum = number
"""
