-- Classifies the traces in `wanted` by their typed columns, without decoding any span.

CREATE OR REPLACE TEMP TABLE known AS
SELECT trace_id, generation, cluster, first_ns, last_ns
FROM stored.index SEMI JOIN wanted USING (trace_id) WHERE part = 'trace';

-- All of their records were stored in this time range, so most files can be skipped.
SET VARIABLE first_ns = (SELECT least(getvariable('first_ns'), min(first_ns)) FROM known);
SET VARIABLE last_ns = (SELECT greatest(getvariable('last_ns'), max(last_ns)) FROM known);

CREATE OR REPLACE TEMP TABLE seen AS
SELECT
    trace_id, span_id, parent_span_id, name, start_ns, end_ns, attributes, resource, batch, position, origin,
    stored_ns, size, role, run_span_id, is_entry, is_plain, outcome, fidelity, step_count, step_kind, step_name,
    operation, service, conversation_id, response_id, input_tokens, output_tokens, call_id, answered_call_ids,
    join_keys, tool_calls_asked, error, commit, billed_model, cached_input_tokens, cache_write_tokens, is_live,
    stored.copy_rank(trace_id, span_id, origin, outcome, fidelity, stored_ns, batch, position) > 1 AS is_copy
FROM stored.spans SEMI JOIN wanted USING (trace_id)
WHERE stored_ns BETWEEN getvariable('first_ns') AND getvariable('last_ns');

CREATE OR REPLACE TEMP TABLE traces AS
WITH of_spans AS (
    SELECT
        trace_id,
        min(stored_ns) AS first_ns,
        max(stored_ns) AS last_ns,
        sum(size) AS size,
        bool_or(role IS NOT NULL) AS is_ours,
        bool_or(step_kind IS NOT NULL) AS has_steps,
        bool_and(is_plain) AS has_plain_spans
    FROM seen GROUP BY trace_id
), of_events AS (
    SELECT trace_id, min(stored_ns) AS first_ns, max(stored_ns) AS last_ns, sum(size) AS size
    FROM stored.events SEMI JOIN wanted USING (trace_id)
    WHERE stored_ns BETWEEN getvariable('first_ns') AND getvariable('last_ns')
    GROUP BY trace_id
), deduplicated AS (
    FROM seen WHERE NOT is_copy AND role IS NULL
), irregular AS (
    -- Traces whose steps do not map one-to-one to spans.
    SELECT trace_id FROM deduplicated GROUP BY trace_id
    HAVING count(*) FILTER (is_entry) > 1
        OR count(step_kind) > 2000  -- A step's number is found by a linear search in a list.
        OR bool_or(step_kind NOT IN ('model', 'tool'))
        OR count(DISTINCT start_ns) FILTER (step_kind IS NOT NULL) < count(step_kind)
        OR count(DISTINCT response_id) < count(*) FILTER (step_kind = 'model')
        OR (bool_or(operation = 'invoke_agent') AND count(*) FILTER (step_kind = 'model') = 0)
        OR (NOT bool_or(is_entry) AND bool_or(step_kind IS NULL))  -- It may have ended.
        OR count(DISTINCT call_id) < count(*) FILTER (step_kind = 'tool')
    UNION ALL  -- A call may be nested in another that reports the same call.
    SELECT span.trace_id FROM deduplicated AS span JOIN deduplicated AS parent
    ON parent.trace_id = span.trace_id AND parent.span_id = span.parent_span_id
    GROUP BY span.trace_id
    HAVING bool_or(parent.step_kind IS NOT NULL) AND bool_or(span.step_kind IS NOT NULL AND NOT parent.is_entry)
    UNION ALL  -- A tool without a span is recovered from the next prompt.
    SELECT trace_id FROM (SELECT trace_id, unnest(answered_call_ids) AS call_id FROM deduplicated)
    ANTI JOIN deduplicated USING (trace_id, call_id)
)
SELECT
    trace_id,
    least(of_spans.first_ns, of_events.first_ns) AS first_ns,
    greatest(of_spans.last_ns, of_events.last_ns) AS last_ns,
    (coalesce(of_spans.size, 0) + coalesce(of_events.size, 0))::BIGINT AS size,
    has_steps,
    coalesce(is_ours OR (has_plain_spans AND of_events.trace_id IS NULL), of_spans.trace_id IS NULL) AS has_typed_keys,
    CASE
        WHEN is_ours THEN 'ours'
        WHEN has_plain_spans AND of_events.trace_id IS NULL AND trace_id NOT IN (FROM irregular) THEN 'plain'
        ELSE 'rebuilt'
    END AS reading,
    NULL::VARCHAR AS cluster
FROM of_spans FULL JOIN of_events USING (trace_id);

-- Our own runs are never joined. Their response ids only identify the foreign calls that duplicate them.
CREATE OR REPLACE TEMP TABLE keys AS
SELECT trace_id, stored.key_number(key) AS key FROM (
    SELECT DISTINCT trace_id, unnest(
        CASE WHEN role IS NOT NULL THEN ['response:' || response_id] WHEN reading <> 'ours' THEN join_keys END
    ) AS key
    FROM seen JOIN traces USING (trace_id) WHERE has_typed_keys
) WHERE key IS NOT NULL;
