-- The views of records and steps, under the rules of `views.sql`. They are slow to create, and loading a run needs
-- none of them.

CREATE VIEW stored.unique_spans AS
SELECT * FROM stored.spans
ANTI JOIN (SELECT batch, position FROM stored.index WHERE part = 'copy') USING (batch, position);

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
    stored.json(events) AS events,
    stored.json(links) AS links,
    stored.json(resource) AS resource,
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
    coalesce(nullif(event_name, ''), stored.text_at(attributes, 'event.name')) AS event_name,
    nullif(severity_text, '') AS severity,
    stored.text_at(resource, 'service.name') AS service,
    stored.json(nullif(body, 'null')) AS body,
    stored.all_attributes(attributes, texts, blobs) AS attributes,
    stored.json(resource) AS resource,
    scope,
    origin
FROM stored.logs
ANTI JOIN (
    SELECT batch, position
    FROM (SELECT batch, position, stored.log_rank(digest, origin, stored_ns, batch, position) AS rank FROM stored.logs)
    WHERE rank > 1
) USING (batch, position);

CREATE VIEW reconciliations AS
SELECT
    trace_id,
    span_id,
    logged_at,
    stored.text_at(finding, 'by') AS who,
    stored.text_at(finding, 'why') AS why,
    stored.json_at(finding, 'result') AS result,
    stored.text_at(finding, 'error') AS error
FROM (
    SELECT *, stored.unquoted(body) AS finding FROM logs
    WHERE origin = 'local' AND event_name = 'agent_replay.reconciliation'
);

-- A step that we recorded, or one of a plain trace, is a span. Any other step is a row in the index.
CREATE VIEW stored.steps AS
SELECT
    run.run_id, span.trace_id, span.span_id,
    coalesce(span.step_index, stored.place_in(run.step_span_ids, span.span_id)) AS index,
    step_kind AS kind, step_name AS name, outcome, replace(fidelity, 'provisional', 'redacted') AS fidelity,
    stored.moment(start_ns) AS started_at, stored.milliseconds(start_ns, end_ns) AS duration_ms,
    operation, provider, request_model, response_model, response_id, input_tokens, output_tokens, prompt_hash,
    call_id, output_text, start_ns, cached_input_tokens, cache_write_tokens, first_chunk_ms,
    CASE WHEN is_live OR NOT run.is_fork THEN billed_model END AS billed_model,
    stored.attribute(attributes, texts, 'gen_ai.system_instructions') AS system_instructions,
    stored.attribute(attributes, texts, 'gen_ai.tool.definitions') AS tool_definitions,
    stored.attribute(attributes, texts, 'gen_ai.input.messages') AS input_messages,
    stored.attribute(attributes, texts, 'gen_ai.output.messages') AS output_messages,
    stored.attribute(attributes, texts, 'gen_ai.tool.call.arguments') AS arguments,
    stored.attribute(attributes, texts, 'gen_ai.tool.call.result') AS result,
    stored.attribute(attributes, texts, 'gen_ai.retrieval.query.text') AS query,
    stored.attribute(attributes, texts, 'gen_ai.retrieval.documents') AS documents,
    start_ns AS span_start_ns -- A condition on this skips whole files, which one on `started_at` does not.
FROM stored.unique_spans AS span
JOIN (
    SELECT run_id, trace_id, CASE reading WHEN 'ours' THEN span_id END AS run_span_id, step_span_ids,
        stored.is_fork(labels) AS is_fork
    FROM stored.index WHERE part IN ('run', 'host') AND reading <> 'rebuilt'
) AS run ON run.trace_id = span.trace_id AND run.run_span_id IS NOT DISTINCT FROM span.run_span_id
WHERE step_kind IS NOT NULL
UNION ALL
SELECT
    run_id, trace_id, span_id, step_index, kind, name, outcome, fidelity,
    stored.moment(start_ns), stored.milliseconds(start_ns, end_ns),
    operation, provider, request_model, response_model, response_id, input_tokens, output_tokens, prompt_hash,
    call_id, output_text, start_ns, cached_input_tokens, cache_write_tokens, first_chunk_ms, billed_model,
    system_instructions, tool_definitions, input, output, input, output,
    stored.member(input, 'query'), output, CAST(NULL AS BIGINT)
FROM stored.index
WHERE part = 'step';

CREATE VIEW steps AS
SELECT run_id, trace_id, span_id, index, kind, name, outcome, fidelity, started_at, duration_ms
FROM stored.steps;

CREATE VIEW model_calls AS
SELECT
    run_id, trace_id, span_id, index, kind, name, outcome, fidelity, started_at, duration_ms,
    provider,
    request_model,
    response_model,
    response_id,
    stored.as_json(system_instructions) AS system_instructions,
    stored.as_json(tool_definitions) AS tool_definitions,
    stored.as_json(input_messages) AS input_messages,
    stored.as_json(output_messages) AS output_messages,
    output_text,
    input_tokens,
    output_tokens,
    prompt_hash,
    cached_input_tokens,
    first_chunk_ms,
    round(stored.cost(billed_model, start_ns, input_tokens, cached_input_tokens, cache_write_tokens, output_tokens), 12)
        AS cost_usd
FROM stored.steps
WHERE kind = 'model' AND operation IS DISTINCT FROM 'embeddings';

CREATE VIEW embedding_calls AS
SELECT
    run_id, trace_id, span_id, index, kind, name, outcome, fidelity, started_at, duration_ms,
    provider,
    request_model,
    response_model,
    input_tokens,
    round(stored.cost(billed_model, start_ns, input_tokens, cached_input_tokens, cache_write_tokens, output_tokens), 12)
        AS cost_usd
FROM stored.steps
WHERE kind = 'model' AND operation = 'embeddings';

CREATE VIEW tool_calls AS
SELECT
    run_id, trace_id, span_id, index, kind, name, outcome, fidelity, started_at, duration_ms,
    call_id,
    stored.as_json(arguments) AS arguments,
    stored.as_json(result) AS result
FROM stored.steps
WHERE kind = 'tool'
-- The calls that no hook saw, derived from replies and prompts.
UNION ALL
SELECT
    run_id, trace_id, span_id, step_index, 'tool', name, outcome, fidelity, stored.moment(start_ns),
    CAST(NULL AS DOUBLE), call_id, stored.as_json(input), stored.as_json(output)
FROM stored.index
WHERE part = 'call';

CREATE VIEW retrievals AS
SELECT
    run_id, trace_id, span_id, index, kind, name, outcome, fidelity, started_at, duration_ms,
    query,
    stored.as_json(documents) AS documents
FROM stored.steps
WHERE kind = 'retrieval';
