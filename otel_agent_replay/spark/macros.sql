-- Spark's versions of the macros in `store/` that only DuckDB can run. JSON is plain text here.

CREATE MACRO stored.moment(ns) AS TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * (ns DIV 1000);
CREATE MACRO stored.milliseconds(start_ns, end_ns) AS CAST(CAST(end_ns AS DECIMAL(20)) - start_ns AS DOUBLE) / 1e6;
CREATE MACRO stored.place_in(items, item) AS nullif(array_position(items, item), 0);
CREATE MACRO stored.total_cost(calls) AS aggregate(calls, 0e0, (_total, _call) -> _total + stored.cost(
    _call.model, _call.start_ns, _call.input_tokens, _call.cached_input_tokens, _call.cache_write_tokens,
    _call.output_tokens
));

-- Spark's usual JSON functions take single quotes, and limit the length of a string.
CREATE MACRO stored.parsed(content, shape) AS from_json(content, shape, map(
    'allowSingleQuotes', 'false', 'maxStringLen', '2147483647', 'maxNumLen', '2147483647'
));

CREATE MACRO stored.json(content) AS content;
CREATE MACRO stored.quoted(content) AS regexp_extract(to_json(array(content)), r'(?s)^\[(.*)\]$');
CREATE MACRO stored.unquoted(content) AS get(stored.parsed('[' || content || ']', 'array<string>'), 0);

-- An object's members: a string's text, and any other member's JSON.
CREATE MACRO stored.texts_of(content) AS stored.parsed(content, 'map<string, string>');
CREATE MACRO stored.text_at(content, key) AS stored.texts_of(content)[key];
CREATE MACRO stored.member(content, key) AS nullif(stored.text_at(content, key), '');

-- The JSON of each of an object's members. Only a variant tells "1" from 1, but it would read 1.0 as 1, and sort keys.
CREATE MACRO stored.members_of(content) AS map_zip_with(
    stored.texts_of(content),
    stored.parsed(content, 'map<string, variant>'),
    (_name, _text, _typed) -> if(schema_of_variant(_typed) = 'STRING', stored.quoted(_text), coalesce(_text, 'null'))
);
CREATE MACRO stored.json_at(content, key) AS stored.members_of(content)[key];

CREATE MACRO stored.all_attributes(attributes, texts, blobs) AS '{' || array_join(transform(
    map_entries(map_concat(
        map_filter(
            stored.members_of(attributes),
            (_key, _json) -> NOT map_contains_key(texts, _key) AND NOT map_contains_key(blobs, _key)
        ),
        transform_values(texts, (_key, _long) -> stored.quoted(_long)),
        transform_values(blobs, (_key, _bytes) -> to_json(map('$bytes', _bytes)))
    )),
    _member -> stored.quoted(_member.key) || ':' || _member.value
), ',') || '}';

-- DuckDB also takes a comma before a closing bracket, and any spelling of NaN and infinity.
CREATE MACRO stored.strict(content) AS regexp_replace(
    regexp_replace(content, r'(?<=[^\[{,\s])\s*+,(?=\s*+[\]}])', ''), r'(?i)(?<![\\\w.])(nan|inf|infinity)\b', '0'
);
-- DuckDB refuses half a surrogate pair.
CREATE MACRO stored.has_half_pair(content) AS
    regexp_replace(content, r'\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..', '') RLIKE r'\\u[dD][89a-fA-F]';
-- Spark reads one value and ignores what follows, as in `5 apples`. So its digest is appended as a sentinel.
CREATE MACRO stored.is_one_value(content) AS slice(
    stored.parsed('[' || stored.strict(content) || ',"' || md5(content) || '"]', 'array<string>'), 2, 2
) = array(md5(content));

CREATE MACRO stored.as_json(content) AS CASE
    WHEN stored.is_one_value(content) AND NOT stored.has_half_pair(content) THEN content
    WHEN content IS NOT NULL THEN stored.quoted(content)
END;
