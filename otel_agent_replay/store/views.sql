-- The views that users query. `stored.spans` and `stored.logs` are the rows of the live files.
-- Each window and grouping reads narrow columns only, so that no prompt is held in memory for it.

CREATE MACRO stored.moment(ns) AS make_timestamp(ns // 1000);
CREATE MACRO stored.milliseconds(start_ns, end_ns) AS (end_ns::HUGEINT - start_ns) / 1e6;

CREATE MACRO stored.all_attributes(attributes, texts, blobs) AS json_merge_patch(
    attributes,
    to_json(texts),
    to_json(map(map_keys(blobs), [{'$bytes': to_base64(content)} FOR content IN map_values(blobs)]))
);

-- One attribute as JSON, whether it was sent as a structure, as JSON in a string, or as bare text.
CREATE MACRO stored.as_json(content) AS CASE WHEN json_valid(content) THEN content::JSON ELSE to_json(content) END;
CREATE MACRO stored.payload(attributes, texts, key) AS
    stored.as_json(coalesce(texts[key], json_extract_string(attributes, '/' || key)));

-- Of the copies of one span, a local one counts before a received one, then one that ended before an
-- uncertain one, then the first to arrive.
CREATE MACRO stored.copy_rank(trace_id, span_id, origin, outcome, stored_ns, batch, place) AS row_number() OVER (
    PARTITION BY trace_id, span_id ORDER BY origin <> 'local', outcome = 'uncertain', stored_ns, batch, place
);

CREATE VIEW stored.unique_spans AS
FROM stored.spans
ANTI JOIN (
    SELECT batch, position
    FROM stored.spans
    -- Ranking is the costly part, and few spans have a copy.
    WHERE hash(trace_id, span_id) IN (SELECT hash(trace_id, span_id) FROM stored.spans GROUP BY ALL HAVING count(*) > 1)
    QUALIFY stored.copy_rank(trace_id, span_id, origin, outcome, stored_ns, batch, position) > 1
) USING (batch, position);

CREATE VIEW spans AS
SELECT
    trace_id,
    span_id,
    parent_span_id,
    name,
    service,
    stored.moment(start_ns) AS started_at,
    stored.milliseconds(start_ns, end_ns) AS duration_ms,
    CASE status_code WHEN 1 THEN 'ok' WHEN 2 THEN 'error' ELSE 'unset' END AS status,
    nullif(status_message, '') AS status_message,
    CASE kind
        WHEN 1 THEN 'internal' WHEN 2 THEN 'server' WHEN 3 THEN 'client' WHEN 4 THEN 'producer' WHEN 5 THEN 'consumer'
        ELSE 'unspecified'
    END AS kind,
    stored.all_attributes(attributes, texts, blobs) AS attributes,
    events::JSON AS events,
    links::JSON AS links,
    resource::JSON AS resource,
    scope,
    origin,
    start_ns,
    end_ns
FROM stored.unique_spans;

CREATE VIEW logs AS
SELECT
    trace_id,
    span_id,
    stored.moment(coalesce(nullif(time_ns, 0), observed_ns)) AS logged_at,
    coalesce(nullif(event_name, ''), json_extract_string(attributes, '/event.name')) AS event_name,
    nullif(severity_text, '') AS severity,
    json_extract_string(resource, '/service.name') AS service,
    nullif(body, 'null')::JSON AS body,
    stored.all_attributes(attributes, texts, blobs) AS attributes,
    resource::JSON AS resource,
    scope,
    origin
FROM stored.logs
ANTI JOIN (
    -- A log record has no id, so a copy is a record with the same content.
    SELECT batch, position
    FROM stored.logs
    QUALIFY row_number() OVER (PARTITION BY digest ORDER BY origin <> 'local', stored_ns, batch, position) > 1
) USING (batch, position);

-- The spans that belong to a run. Where we recorded a trace, other instrumentations only repeat its calls.
CREATE VIEW stored.members AS
SELECT concat_ws('-', trace_id, run_span_id) AS run_id, *
FROM stored.unique_spans
WHERE role IS NOT NULL OR trace_id NOT IN (SELECT trace_id FROM stored.spans WHERE role IS NOT NULL);

CREATE VIEW runs AS
WITH gathered AS (
    SELECT
        trace_id,
        run_span_id,
        arg_min(
            {'span_id': span_id, 'name': step_name, 'service': service, 'conversation_id': conversation_id,
             'outcome': outcome, 'step_count': step_count},
            start_ns
        ) FILTER (is_entry) AS entry,
        arg_min(span_id, start_ns) AS first_span_id,
        arg_min(service, start_ns) AS service,
        arg_min(conversation_id, start_ns) AS conversation_id,
        min(start_ns) AS start_ns,
        max(end_ns) AS end_ns,
        count(step_kind) AS steps,
        min(CASE fidelity WHEN 'missing' THEN 1 WHEN 'redacted' THEN 2 WHEN 'rebuilt' THEN 3 WHEN 'exact' THEN 4 END)
            AS worst_fidelity,
        sum(input_tokens) AS input_tokens,
        sum(output_tokens) AS output_tokens,
        bool_and(origin = 'local') AS is_local
    FROM stored.members
    GROUP BY trace_id, run_span_id
    HAVING bool_or(is_entry) OR count(*) FILTER (role IN ('prologue', 'process')) = 0
)
SELECT
    concat_ws('-', trace_id, run_span_id) AS run_id,
    trace_id,
    coalesce(run_span_id, entry.span_id, first_span_id) AS span_id,
    entry IS NOT NULL AND steps >= coalesce(entry.step_count, 0) AS complete,
    entry.name AS name,
    coalesce(entry.service, service) AS service,
    coalesce(entry.conversation_id, conversation_id) AS conversation_id,
    stored.moment(start_ns) AS started_at,
    stored.moment(end_ns) AS ended_at,
    stored.milliseconds(start_ns, end_ns) AS duration_ms,
    coalesce(entry.outcome, 'running') AS status,
    CASE
        WHEN steps < entry.step_count THEN 'missing'
        ELSE ['missing', 'redacted', 'rebuilt', 'exact'][coalesce(worst_fidelity, 1)]
    END AS fidelity,
    steps,
    TRY_CAST(input_tokens AS BIGINT) AS input_tokens,
    TRY_CAST(output_tokens AS BIGINT) AS output_tokens,
    NULL::VARCHAR AS forked_from,
    CASE WHEN is_local THEN 'local' ELSE 'received' END AS origin
FROM gathered;

-- Our own steps carry their numbers. Those of other instrumentations are numbered by their start.
CREATE VIEW stored.steps AS
SELECT
    members.* EXCLUDE (kind, name),
    coalesce(step_index, numbered.number) AS "index",
    step_kind AS kind,
    step_name AS name,
    stored.moment(start_ns) AS started_at,
    stored.milliseconds(start_ns, end_ns) AS duration_ms
FROM stored.members
LEFT JOIN (
    SELECT trace_id, span_id, row_number() OVER (PARTITION BY trace_id ORDER BY start_ns, span_id) AS number
    FROM stored.unique_spans
    WHERE role IS NULL AND step_kind IS NOT NULL
) AS numbered USING (trace_id, span_id)
WHERE step_kind IS NOT NULL;

CREATE VIEW steps AS
SELECT run_id, trace_id, span_id, "index", kind, name, outcome, fidelity, started_at, duration_ms
FROM stored.steps;

CREATE VIEW model_calls AS
SELECT
    run_id, trace_id, span_id, "index", kind, name, outcome, fidelity, started_at, duration_ms,
    provider,
    request_model,
    response_model,
    response_id,
    stored.payload(attributes, texts, 'gen_ai.system_instructions') AS system_instructions,
    stored.payload(attributes, texts, 'gen_ai.tool.definitions') AS tool_definitions,
    stored.payload(attributes, texts, 'gen_ai.input.messages') AS input_messages,
    stored.payload(attributes, texts, 'gen_ai.output.messages') AS output_messages,
    output_text,
    input_tokens,
    output_tokens,
    prompt_hash
FROM stored.steps
WHERE kind = 'model';

CREATE VIEW tool_calls AS
SELECT
    run_id, trace_id, span_id, "index", kind, name, outcome, fidelity, started_at, duration_ms,
    call_id,
    stored.payload(attributes, texts, 'gen_ai.tool.call.arguments') AS arguments,
    stored.payload(attributes, texts, 'gen_ai.tool.call.result') AS result
FROM stored.steps
WHERE kind = 'tool';
