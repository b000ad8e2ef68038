"""What a snapshot asks PostgreSQL about the objects in a database.

Objects with an oid of 16384 or more are the user's. Temporary ones belong to a session, not to the
database.
"""

_RELATIONS = "SELECT oid FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'"
_SCHEMAS = "SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_'"
_VERSION = "xmin::text::int8"

#: Changes with any DDL, but not with TRUNCATE, nor with a trigger or rule turned off and on again.
SCHEMA_STAMP = "concat_ws(' ', {})".format(
    ", ".join(
        f"(SELECT count(*) || ':' || coalesce(sum({mark}), 0) FROM {rows})"
        for mark, rows in (
            (
                "hashtext(concat(oid, relname, relnamespace, relkind, relnatts, relchecks,"
                " relrowsecurity, relispartition, relispopulated, relacl))",
                "pg_class WHERE oid >= 16384 AND relpersistence <> 't'",
            ),
            (_VERSION, f"pg_attribute WHERE attrelid = ANY(ARRAY({_RELATIONS})) AND attnum > 0"),
            (_VERSION, f"pg_constraint WHERE oid >= 16384 AND connamespace IN ({_SCHEMAS})"),
            (_VERSION, f"pg_proc WHERE oid >= 16384 AND pronamespace IN ({_SCHEMAS})"),
            ("oid::int8", f"pg_type WHERE oid >= 16384 AND typnamespace IN ({_SCHEMAS})"),
            ("oid::int8", f"pg_attrdef WHERE adrelid IN ({_RELATIONS})"),
            ("hashtext(concat(oid, tgenabled, tgfoid))", "pg_trigger"),
            (f"{_VERSION} * (ev_type = '1')::int", "pg_rewrite WHERE oid >= 16384"),
            (
                "hashtext(concat(seqincrement, seqmin, seqmax, seqcache, seqcycle))",
                f"pg_sequence WHERE seqrelid IN ({_RELATIONS})",
            ),
            (_VERSION, "pg_namespace WHERE nspname !~ '^pg_'"),
            (_VERSION, "pg_enum"),
            (_VERSION, "pg_policy"),
            (_VERSION, "pg_extension"),
            (_VERSION, "pg_largeobject_metadata"),
        )
    )
)

#: oid, name, whether it is a materialised view, the columns that take a value, and whether row
#: security would hide rows from us.
TABLES = f"""
SELECT oid, oid::regclass::text, relkind = 'm',
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
    row_security_active(oid)
FROM pg_class c
WHERE oid IN ({_RELATIONS}) AND relkind IN ('r', 'm') AND relispopulated
    AND has_table_privilege(oid, 'SELECT')
ORDER BY 1
"""

#: oid, name, step, the value at which it ends, and how many values a session takes at once.
SEQUENCES = f"""
SELECT seqrelid, seqrelid::regclass::text, seqincrement,
    CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END, seqcache
FROM pg_sequence WHERE seqrelid IN ({_RELATIONS}) ORDER BY 1
"""

HAS_CODE = """
SELECT FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
WHERE pg_proc.oid >= 16384 AND lanname NOT IN ('c', 'internal') LIMIT 1
"""

#: Emptying the first table of a pair means emptying the second.
DEPENDENTS = """
SELECT confrelid, conrelid FROM pg_constraint WHERE contype = 'f'
UNION SELECT inhparent, inhrelid FROM pg_inherits
UNION SELECT inhrelid, inhparent FROM pg_inherits
"""

#: The triggers and rules that our own writes would set off: table, what, and how it is enabled.
REACTIONS = """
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

#: The statement that drops each object that stands by itself, oldest first.
OBJECTS = """
SELECT objid, CASE type WHEN 'large object' THEN format('SELECT lo_unlink(%s)', objid)
    ELSE format('DROP %s IF EXISTS %s CASCADE', replace(type, ' object', ''), identity) END
FROM (
    SELECT classid, objid FROM pg_depend WHERE objid >= 16384
    GROUP BY classid, objid HAVING NOT bool_or(deptype IN ('i', 'e') AND objsubid = 0
        AND (classid, objid) <> (refclassid, refobjid))
    UNION SELECT tableoid, oid FROM pg_namespace WHERE oid >= 16384 AND nspname !~ '^pg_'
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
