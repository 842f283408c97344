-- The base of the index and the views. `stored.spans` and `stored.logs` are the rows of the live files.

-- Index rows that are not yet in a file. `docs/store-index.md` explains the parts and their columns.
CREATE TABLE stored.fresh (
    part VARCHAR, generation BIGINT, trace_id VARCHAR,
    -- trace
    reading VARCHAR, cluster VARCHAR, keys BIGINT[], first_ns BIGINT, last_ns BIGINT,
    -- copy
    batch VARCHAR, position BIGINT,
    -- run, host, step and call
    run_id VARCHAR, span_id VARCHAR, name VARCHAR, outcome VARCHAR, fidelity VARCHAR, start_ns BIGINT, end_ns BIGINT,
    input_tokens BIGINT, output_tokens BIGINT,
    -- run and host
    trace_ids VARCHAR[], step_span_ids VARCHAR[], complete BOOLEAN, service VARCHAR, conversation_id VARCHAR,
    labels VARCHAR, steps BIGINT, failed_steps BIGINT, unread_spans BIGINT, origin VARCHAR,
    error VARCHAR, commit VARCHAR,
    billed_calls STRUCT(
        span_id VARCHAR, model VARCHAR, start_ns BIGINT,
        input_tokens BIGINT, cached_input_tokens BIGINT, cache_write_tokens BIGINT, output_tokens BIGINT
    )[],
    -- step and call
    step_index BIGINT, kind VARCHAR, operation VARCHAR, provider VARCHAR, request_model VARCHAR,
    response_model VARCHAR, response_id VARCHAR, prompt_hash VARCHAR, call_id VARCHAR, output_text VARCHAR,
    billed_model VARCHAR, cached_input_tokens BIGINT, cache_write_tokens BIGINT, first_chunk_ms DOUBLE,
    system_instructions VARCHAR, tool_definitions VARCHAR, input VARCHAR, output VARCHAR
);

-- Ranks the copies of a span: local before received, ended before uncertain, final before provisional, then by arrival.
CREATE MACRO stored.copy_rank(trace_id, span_id, origin, outcome, fidelity, stored_ns, batch, place) AS row_number() OVER (
    PARTITION BY trace_id, span_id
    ORDER BY origin <> 'local', outcome = 'uncertain', fidelity IS NOT DISTINCT FROM 'provisional',
        stored_ns, batch, place
);

-- A log record has no id, so a copy is a record with the same content.
CREATE MACRO stored.log_rank(digest, origin, stored_ns, batch, place) AS row_number() OVER (
    PARTITION BY digest ORDER BY origin <> 'local', stored_ns, batch, place
);

-- A hash collision is harmless: it only causes two traces to be rebuilt together.
CREATE MACRO stored.key_number(key) AS (md5_number_lower(key) >> 1)::BIGINT;

-- The log records that may describe a call. An application's ordinary log lines affect no run.
CREATE VIEW stored.events AS FROM stored.logs
WHERE trace_id IS NOT NULL AND (event_name <> '' OR regexp_matches(attributes, '"(event\.name"|gen_ai\.)'));

-- Few runs are forks, and looking for the name is much cheaper than parsing.
CREATE MACRO stored.is_fork(labels) AS contains(labels, '"agent_replay.fork.parent"');

CREATE MACRO stored.member(content, key) AS CASE WHEN json_valid(content) THEN
    nullif(json_extract_string(content, '/' || replace(replace(key, '~', '~0'), '/', '~1')), '')
END;
