-- Inserts the index rows of the surveyed traces, except for the runs and steps that are rebuilt in Python.

INSERT INTO stored.fresh BY NAME SELECT 'void' AS part, trace_id, generation FROM known;

INSERT INTO stored.fresh BY NAME
SELECT 'copy' AS part, getvariable('generation') AS generation, trace_id, batch, position FROM seen WHERE is_copy;

INSERT INTO stored.fresh BY NAME
SELECT 'trace' AS part, getvariable('generation') AS generation, trace_id, reading, cluster, keys, first_ns, last_ns
FROM traces LEFT JOIN (SELECT trace_id, list(key) AS keys FROM keys GROUP BY trace_id) USING (trace_id);

INSERT INTO stored.fresh BY NAME
WITH members AS (
    -- In a trace that we recorded, other instrumentations only duplicate our calls.
    SELECT
        seen.*,
        reading,
        if(role IS NULL, concat(trace_id, parent_span_id) NOT IN (SELECT trace_id || span_id FROM seen), is_entry) AS is_top
    FROM seen JOIN traces USING (trace_id)
    WHERE NOT is_copy AND (role IS NOT NULL OR (reading = 'plain' AND has_steps))
), gathered AS (
    SELECT
        trace_id,
        run_span_id,
        reading,
        arg_min(
            {'span_id': span_id, 'name': if(role IS NULL, name, step_name), 'service': service,
             'conversation_id': conversation_id, 'outcome': outcome, 'step_count': step_count, 'is_entry': is_entry,
             'role': role, 'error': error, 'commit': commit},
            (NOT is_top, start_ns, end_ns, span_id)
        ) AS top,
        arg_min(service, start_ns) AS service,
        arg_min(conversation_id, start_ns) AS conversation_id,
        min(start_ns) AS start_ns,
        max(end_ns) AS end_ns,
        count(step_kind) AS steps,
        count(step_kind) FILTER (outcome = 'error') AS failed_steps,
        count(*) FILTER (step_kind = 'model') AS model_calls,
        list({'start_ns': start_ns, 'span_id': span_id}) FILTER (step_kind IS NOT NULL AND role IS NULL) AS starts,
        min(CASE fidelity WHEN 'missing' THEN 1 WHEN 'provisional' THEN 2 WHEN 'redacted' THEN 2
            WHEN 'rebuilt' THEN 3 WHEN 'exact' THEN 4 END) AS worst_fidelity,
        sum(input_tokens) FILTER (operation IS DISTINCT FROM 'embeddings') AS input_tokens,
        sum(output_tokens) FILTER (operation IS DISTINCT FROM 'embeddings') AS output_tokens,
        list({
            'is_live': is_live, 'response_id': response_id,
            'charge': {
                'span_id': span_id, 'model': billed_model, 'start_ns': start_ns, 'input_tokens': input_tokens,
                'cached_input_tokens': cached_input_tokens, 'cache_write_tokens': cache_write_tokens,
                'output_tokens': output_tokens
            }
        }) FILTER (billed_model IS NOT NULL) AS calls,
        list(response_id) FILTER (operation = 'fetch_response') AS fetched_ids,
        bool_and(origin = 'local') AS is_local,
        bool_or(is_entry) OR count(*) FILTER (role IN ('prologue', 'process', 'history')) = 0 AS is_run
    FROM members GROUP BY ALL
), labelled AS (
    -- Only the first span of each name is read. On a conflict the entry span wins, then the earlier span.
    SELECT trace_id, run_span_id, any_value(resource) AS resource,
        list_sort(list({'is_entry': is_entry, 'earliness': -(start_ns::HUGEINT), 'attributes': attributes})) AS sources
    FROM (
        SELECT trace_id, run_span_id, is_entry, min(start_ns) AS start_ns,
            arg_min(attributes, start_ns) AS attributes, arg_min(resource, start_ns) AS resource
        FROM members GROUP BY trace_id, run_span_id, is_entry, name
    ) GROUP BY ALL
)
SELECT
    CASE WHEN is_run THEN 'run' ELSE 'host' END AS part,
    getvariable('generation') AS generation,
    gathered.trace_id,
    reading,
    coalesce(gathered.run_span_id, top.span_id) AS span_id,
    gathered.trace_id || '-' || span_id AS run_id,
    [gathered.trace_id] AS trace_ids,
    list_transform(list_sort(starts), lambda step: step.span_id) AS step_span_ids,
    top.is_entry AND steps >= coalesce(top.step_count, 0) AS complete,
    CASE WHEN top.is_entry OR top.role = 'snapshot' OR reading = 'plain' THEN top.name END AS name,
    coalesce(top.service, service) AS service,
    coalesce(top.conversation_id, conversation_id) AS conversation_id,
    list_reduce(
        list_transform(sources, lambda source: source.attributes),
        lambda merged, attributes: json_merge_patch(merged, attributes)::VARCHAR,
        resource
    ) AS labels,
    start_ns,
    end_ns,
    if(top.is_entry, top.outcome, 'running') AS outcome,
    CASE
        WHEN steps < top.step_count OR (reading = 'plain' AND (model_calls = 0 OR NOT top.is_entry)) THEN 'missing'
        ELSE ['missing', 'redacted', 'rebuilt', 'exact'][coalesce(worst_fidelity, 1)]
    END AS fidelity,
    steps,
    failed_steps,
    TRY_CAST(input_tokens AS BIGINT) AS input_tokens,
    TRY_CAST(output_tokens AS BIGINT) AS output_tokens,
    CASE WHEN top.is_entry THEN top.error END AS error,
    top.commit AS commit,
    CASE WHEN reading = 'ours' OR model_calls > 0 THEN list_sort([
        call.charge FOR call IN coalesce(calls, [])
        IF (call.is_live OR NOT stored.is_fork(labels))
        -- The tokens of a background call are on the step that fetched its answer.
        AND (call.charge.model <> '' OR list_contains(fetched_ids, call.response_id) IS NOT TRUE)
    ]) END AS billed_calls,
    CASE WHEN is_local THEN 'local' ELSE 'received' END AS origin
FROM gathered JOIN labelled
ON labelled.trace_id = gathered.trace_id AND labelled.run_span_id IS NOT DISTINCT FROM gathered.run_span_id;
