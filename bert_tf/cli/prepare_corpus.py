"""The `prepare_corpus` command."""

import logging
import re

from absl import flags

from bert_tf import files
from bert_tf.cli import shared_flags
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.corpus import preparing, readers, sentences
from bert_tf.errors import UserError

_log = logging.getLogger(__name__)

_SENTENCES_IN_A_PARAGRAPH = 8


def define_flags(define: Definer) -> None:
    define.required("input_file", "Raw text: names, globs or folders, joined by commas.")
    define.required("output_file", "The corpus to write; gzipped if the name ends in .gz.")
    define.text("language", "en", "The text's language code, such as en, de or zh.")
    define.choice("input_format", "auto", ["auto", *readers.FORMATS], "auto looks at each file.")
    define.choice(
        "document_boundary",
        "auto",
        ["auto", *readers.BOUNDARIES],
        "What ends a document in plain text. auto: a blank line, or two if one ends a paragraph.",
    )
    define.text("text_field", "text", "The field of JSON Lines that holds a document.")
    shared_flags.define_encoding(define)


def run(values: flags.FlagValues) -> None:
    language = re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)*", values.language.lower())
    if not language:
        raise UserError(f"--language takes a code such as en, de or zh, not {values.language!r}.")
    inputs = files.match_all(values.input_file, "input_file")
    output = files.named_path(values.output_file)
    files.check_outputs([output], inputs)
    options = from_flags(readers.ReadOptions, values, encoding=shared_flags.encoding(values))
    report = preparing.prepare(inputs, output, language[1], options)

    for layout, count in report.layouts.items():
        print(f"Read {count:,} file(s) as {layout}.")
    left_out = [f"{report.duplicates:,} duplicate document(s)"]
    left_out += [f"{count:,} {what}" for what, count in report.left_out.items() if count]
    print(f"Left out {', '.join(left_out)}.")
    print(
        f"Wrote {report.documents:,} document(s) with {report.sentences:,} sentences and "
        f"{report.characters:,} characters to {output}",
        flush=True,
    )
    _warn_if_wrong(report, len(inputs))


def _warn_if_wrong(report: preparing.Report, input_files: int) -> None:
    if report.forced_breaks:
        _log.warning(
            "Text with no sentence end in %d characters was broken into lines, %d time(s).",
            *(sentences.LONGEST_SENTENCE, report.forced_breaks),
        )
    if report.documents == 1:
        _log.warning(
            "The corpus is one document, and next-sentence prediction needs several. "
            "--document_boundary=line or blank_line may find them."
        )
    elif 2 * report.one_sentence_documents > report.documents:
        _log.warning(
            "Most documents have one sentence. If they belong together, give --document_boundary="
            "file; if not, make the records with --sentence_pairs=false."
        )
    elif (
        report.files_with_guessed_boundary > 1
        and report.documents > 2 * input_files
        and report.sentences < _SENTENCES_IN_A_PARAGRAPH * report.documents
    ):
        _log.warning(
            "The documents are as short as paragraphs. If each file is one text, give "
            "--document_boundary=file."
        )
