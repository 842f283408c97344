-- The views that users query, over the records and the index. No prompt passes through a window, a grouping or
-- the build side of a join, so a query streams however large the store is.
--
-- Spark runs these views too, so they keep to the SQL that both engines share. What differs is a macro, which
-- `spark/macros.sql` defines again.

CREATE MACRO stored.moment(ns) AS make_timestamp(ns // 1000);
CREATE MACRO stored.milliseconds(start_ns, end_ns) AS (end_ns::HUGEINT - start_ns) / 1e6;

CREATE MACRO stored.all_attributes(attributes, texts, blobs) AS json_merge_patch(
    attributes,
    to_json(texts),
    to_json(map(map_keys(blobs), [{'$bytes': to_base64(content)} FOR content IN map_values(blobs)]))
);

-- Content as JSON, whether it was sent as a structure, as JSON in a string, or as bare text.
CREATE MACRO stored.as_json(content) AS CASE WHEN json_valid(content) THEN content::JSON ELSE to_json(content) END;
CREATE MACRO stored.json(content) AS content::JSON;
CREATE MACRO stored.json_at(content, key) AS json_extract(content, '/' || key);
CREATE MACRO stored.text_at(content, key) AS json_extract_string(content, '/' || key);
CREATE MACRO stored.unquoted(content) AS content->>'$';
CREATE MACRO stored.place_in(items, item) AS list_position(items, item);

-- `costs.py` replaces it before the first query that needs it, since the prices are slow to load.
CREATE MACRO stored.cost(model, start_ns, input_tokens, cached_input_tokens, cache_write_tokens, output_tokens) AS
    error('Name the column cost_usd in the query, so that this can be priced: ' || model)::DOUBLE;
CREATE MACRO stored.cost_of(call) AS stored.cost(
    call.model, call.start_ns, call.input_tokens, call.cached_input_tokens, call.cache_write_tokens, call.output_tokens
);
CREATE MACRO stored.total_cost(calls) AS list_reduce(
    [stored.cost_of(call) FOR call IN calls], lambda total, cost: total + cost, 0e0
);

-- The rest is for both engines.

CREATE MACRO stored.attribute(attributes, texts, key) AS coalesce(texts[key], stored.text_at(attributes, key));

CREATE VIEW runs AS
SELECT
    run_id,
    trace_id,
    span_id,
    complete,
    name,
    service,
    coalesce(stored.correlation(labels), conversation_id) AS conversation_id,
    stored.moment(start_ns) AS started_at,
    stored.moment(end_ns) AS ended_at,
    stored.milliseconds(start_ns, end_ns) AS duration_ms,
    outcome AS status,
    fidelity,
    steps,
    input_tokens,
    output_tokens,
    CASE WHEN stored.is_fork(labels) THEN stored.member(labels, 'agent_replay.fork.parent') END AS forked_from,
    origin,
    trace_ids,
    round(stored.total_cost(billed_calls), 12) AS cost_usd,
    error,
    commit
FROM stored.index
WHERE part = 'run';
