"""gotpu's reading of tokenizer.json, against tokenizers, and of a model's folder, against transformers."""

import base64
import itertools
import json
import random
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

from reading import read_jobs
from speaking import run_jobs

HARD = [
    "",
    " ",
    "Hello, world! It's 10:45 and THEY'LL say 'tis we'd've, ſ'ſ.",
    "a  b   c\n\n\nd \n e\t\tf \r\n\r\n g   ",
    "\t\tif x[1] >= 1234567.89e-10:\r\n\t\t\treturn {'a': `b`}  # ok\n",
    "no\u00a0\u00a0break\u3000\u3000wide\u2028line\u0085next\u200bzero\ufeffmark\x1cfile\x0bvertical\x00nul",
    "é e\u0301 Å A\u030a ﬁ ① ½ ٣٤٥ Ⅷ ｆｕｌｌ İstanbul ß 한국어 \u1112\u1161\u11ab",
    "日本語のテキスト、中文。 ภาษาไทย हिन्दी עברית العربية Привет",
    "👩‍👩‍👧‍👦 🇩🇪 👍🏽❤️ 𝔘𝔫𝔦 \U0010ffff \ufffd",
    "Z" + "\u0301\u0323\u0308" * 25 + "a\u0301lgo \u1112\u1161\u11ab \u034f",
    "<|endoftext|>a<|endoftext|> b <s><s></s>  <mask>  c word, sword words<|end <0x41> ▁ ▁▁x [norm] [norm]x",
    "[CLS] ΟΔΟΣ Café—naïve ,do not . I 'm n't $5+3^2 [MASK]x <extra_id_0><pad> ｶﾞ ™\u0301 ﷺ \u00ad\ue000 ##b </w> |",
    "a" * 700 + " " * 300 + "ab" * 300 + "9" * 100,
]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
O200K = "|".join(
    [
        rf"[^\r\n\p{{L}}\p{{N}}]?{word}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        for word in (f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*")
    ]
    + [r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*", SPACES]
)
DEEPSEEK_V2 = ["[\r\n]", r"\s?[A-Za-zµÀ-ÖØ-öø-ƺ𐐀-𐑏]+", r"\s?[!-/:-~！-／：-～‘-‟　-。]+", r"\s+$", "[一-龥ࠀ-一가-퟿]+"]
DEEPSEEK_V3 = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"""
    + SPACES,
]
ADDED = [
    AddedToken("<mask>", lstrip=True, rstrip=True, special=True, normalized=False),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("<|end", normalized=False),
    AddedToken("[norm]", normalized=True),
]


def mixtures(count):
    """Texts of scraps of the hard ones, and of characters from anywhere that Unicode 9 has."""
    rng, whole = random.Random(0), "".join(HARD[:-1])

    def scrap():
        if rng.random() < 0.2:
            return chr(rng.choice([rng.randrange(0x530), rng.randrange(0x1E00, 0x20BF), rng.randrange(0x3000, 0x3100)]))
        start = rng.randrange(len(whole))
        return whole[start : start + rng.randrange(1, 12)]

    return ["".join(scrap() for _ in range(rng.randrange(1, 20))) for _ in range(count)]


def trained(splitters, decoder, normalizer=None, alphabet=(), special=(), template=None, **options):
    t = Tokenizer(models.BPE(**options))
    t.normalizer, t.pre_tokenizer, t.decoder = normalizer, pre_tokenizers.Sequence(splitters), decoder
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>", *special]
    limit = 256 if alphabet else 60
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special, initial_alphabet=list(alphabet), limit_alphabet=limit
    )
    t.train_from_iterator(HARD, trainer)
    t.add_tokens(ADDED)
    if template:
        framing = processors.TemplateProcessing(template, special_tokens=[("<s>", 1), ("</s>", 2)])
        t.post_processor = processors.Sequence([processors.ByteLevel(), framing])
    return t


def over_pieces(model, trainer, splitters, decoder, normalizers_=(), processor=None):
    t = Tokenizer(model)
    t.normalizer, t.pre_tokenizer = normalizers.Sequence(list(normalizers_)), pre_tokenizers.Sequence(splitters)
    t.decoder, t.post_processor = decoder, processor
    t.train_from_iterator(HARD[:-1], trainer)
    t.add_tokens(ADDED)
    return t


def encoder_pipelines():
    """Those of BERT, XLM-R and CLIP in small, and some that have the remaining steps."""
    p, d, n = pre_tokenizers, decoders, normalizers
    special = ["<s>", "<pad>", "</s>", "<unk>", "[UNK]", "<|endoftext|>"]
    common = {"special_tokens": special, "show_progress": False}
    bert, roberta = (
        kind(("</s>", 2), ("<s>", 0)) for kind in (processors.BertProcessing, processors.RobertaProcessing)
    )

    def word_pieces(*steps, **options):
        trainer = trainers.WordPieceTrainer(vocab_size=500, **common)
        return over_pieces(models.WordPiece(unk_token="[UNK]", **options), trainer, *steps)

    def unigram(*steps, byte_fallback=False):
        trainer = trainers.UnigramTrainer(vocab_size=400, unk_token="<unk>", **common)
        t = over_pieces(models.Unigram(), trainer, *steps)
        if byte_fallback:
            vocab = [tuple(entry) for entry in json.loads(t.to_str())["model"]["vocab"]]
            t.model = models.Unigram(vocab + [(f"<0x{b:02X}>", 0) for b in range(0xF0)], 3, True)
        return Tokenizer.from_str(t.to_str())

    def affixed(affixes, *steps, **options):
        trainer = trainers.BpeTrainer(vocab_size=700, **affixes, **options, **common)
        return over_pieces(models.BPE(unk_token="<unk>", **affixes), trainer, *steps)

    t5 = json.loads(Path(hf_hub_download("google-t5/t5-small", "tokenizer.json")).read_text())
    table = n.Precompiled(base64.b64decode(t5["normalizer"]["precompiled_charsmap"]))
    yield "bert", word_pieces([p.BertPreTokenizer()], d.WordPiece(), [n.BertNormalizer()], bert)
    yield "xlm-roberta", unigram([p.WhitespaceSplit(), p.Metaspace()], d.Metaspace(), [table], roberta)
    ends = {"end_of_word_suffix": "</w>"}
    yield (
        "clip",
        affixed(ends, [p.ByteLevel()], d.BPEDecoder(), [n.Lowercase()], initial_alphabet=p.ByteLevel.alphabet()),
    )
    raw = n.BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=True, lowercase=False)
    yield "cased", word_pieces([p.Whitespace()], d.WordPiece(cleanup=False), [raw], max_input_chars_per_word=6)
    yield (
        "albert",
        unigram([p.Metaspace()], d.ByteFallback(), [n.NFKD(), n.StripAccents(), n.Nmt()], byte_fallback=True),
    )
    yield "continued", affixed({"continuing_subword_prefix": "##"}, [p.FixedLength(7)], d.WordPiece(), [n.Strip()])
    words = trainers.WordLevelTrainer(**common)
    splitters = [p.CharDelimiterSplit("Ġ"), p.Punctuation("merged_with_next")]
    steps = [n.Strip(left=False), n.ByteLevel()]
    yield "words", over_pieces(models.WordLevel(unk_token="<unk>"), words, splitters, d.CTC(), steps)


def pipelines():
    """One in the manner of each family, and some that have the remaining options."""
    p, d, n = pre_tokenizers, decoders, normalizers

    def over_bytes(first, use_regex=False, space=False, **rest):
        last = p.ByteLevel(add_prefix_space=space, use_regex=use_regex)
        return trained([*first, last], d.ByteLevel(), alphabet=p.ByteLevel.alphabet(), **rest)

    def over_characters(splitters, normalizer=None):
        decoder = d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1, 0)])
        options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True, "template": "<s> $A"}
        return trained(splitters, decoder, normalizer, special=[f"<0x{b:02X}>" for b in range(256)], **options)

    def isolating(*patterns):
        return [p.Split(Regex(pattern), "isolated") for pattern in patterns]

    def words(digits):
        return isolating(WORDS.replace("DIGITS", digits))

    yield "llama3", over_bytes(words(r"\p{N}{1,3}"), ignore_merges=True, template="<s> $A")
    yield "qwen", over_bytes(words(r"\p{N}"), normalizer=n.NFC())
    yield "smollm", over_bytes([p.Digits(individual_digits=True)], use_regex=True)
    yield "spaced", over_bytes([p.Digits()], use_regex=True, space=True, normalizer=n.NFKD(), template="<s> $A </s>")
    yield "llama2", over_characters([], n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]))
    yield "mistral", over_characters([p.Metaspace(prepend_scheme="first", split=False)])
    falcon = [
        p.Punctuation("contiguous"),
        p.ByteLevel(add_prefix_space=False),
        p.Digits(),
        *isolating("[0-9][0-9][0-9]"),
    ]
    yield "falcon", trained(falcon, d.ByteLevel(), alphabet=p.ByteLevel.alphabet())
    yield "gpt-oss", over_bytes(isolating(O200K), ignore_merges=True)
    yield "deepseek-v2", over_bytes([*isolating(*DEEPSEEK_V2), p.Digits(individual_digits=True)])
    yield "deepseek-v3", over_bytes(isolating(*DEEPSEEK_V3), normalizer=n.Sequence([]))
    squeeze = n.Sequence([n.NFKC(), n.Replace(Regex(r"\s{2,}"), " ")])
    yield "unknown", trained([p.Metaspace()], d.Metaspace(), squeeze, unk_token="<unk>", fuse_unk=True)
    for behavior in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]:
        for invert in [False, True]:
            yield f"{behavior}-{invert}", trained([p.Split(Regex(r"[\s\da]"), behavior, invert)], None, n.NFD())


def test_tokens_and_texts_are_the_reference_library_s(gotpu, tmp_path):
    paths = [hf_hub_download("distilbert/distilgpt2", "tokenizer.json")]
    paths.append(hf_hub_download("google-t5/t5-small", "tokenizer.json"))
    for name, tokenizer in [*pipelines(), *encoder_pipelines()]:
        paths.append(str(tmp_path / f"{name}.json"))
        tokenizer.save(paths[-1])
    texts, rng, jobs, wanted = HARD + mixtures(300), random.Random(1), [], []
    for path in paths:
        reference = Tokenizer.from_file(path)
        tokens = [reference.encode(text).ids for text in texts]
        # Tokens at random break characters in every way.
        top = min(reference.get_vocab_size() + 5, 1000)
        # The reference library's BPEDecoder panics if it is given no tokens.
        lists = [ids for ids in tokens if ids or "clip" not in path]
        lists += [[rng.randrange(top) for _ in range(20)] for _ in range(100)]
        jobs.append({"Tokenizer": path, "Texts": texts, "Decode": lists})
        wanted.append((tokens, [reference.decode(ids, skip_special_tokens=False) for ids in lists]))
    for job, (tokens, decoded), got in zip(jobs, wanted, run_jobs(gotpu, tmp_path, jobs), strict=True):
        for text, theirs, ours in zip(texts, tokens, got["Tokens"], strict=True):
            assert ours == theirs, (job["Tokenizer"], text)
        for ids, theirs, ours in zip(job["Decode"], decoded, got["Texts"], strict=True):
            assert ours == theirs, (job["Tokenizer"], ids)


CLASSES = ["GPT2Tokenizer", "LlamaTokenizer", "LlamaTokenizerFast", "Qwen2Tokenizer", "GPTNeoXTokenizerFast"]
CLASSES += [
    "CodeLlamaTokenizer",
    "PreTrainedTokenizerFast",
    "TokenizersBackend",
    "GemmaTokenizer",
    "RobertaTokenizerFast",
]
TYPES = ["gpt2", "llama", "llama", "mistral", "qwen2", "qwen3"]
OTHER_TYPES = """bloom falcon smollm3 deepseek_v2 deepseek_v3 gpt_oss llama4 llama4_text gpt_neo gptj opt phi starcoder2
    gpt_neox mamba mamba2 olmo qwen2_moe qwen3_moe ministral mixtral phi3 gpt_bigcode granite granitemoe olmo2 olmo3
    stablelm glm4 modernbert gemma gemma2 gemma3 gemma3_text roberta bart"""
# Each of these groups can share a vocabulary.
ENCODERS = {
    "bert": ("bert distilbert electra mpnet", "BertTokenizer DistilBertTokenizerFast ElectraTokenizer MPNetTokenizer"),
    "xlm-roberta": ("xlm-roberta t5 mt5", "XLMRobertaTokenizer T5Tokenizer T5TokenizerFast"),
    "clip": ("clip", "CLIPTokenizer"),
}
REAL = """distilbert/distilgpt2 google-bert/bert-base-uncased FacebookAI/roberta-base
    FacebookAI/xlm-roberta-base google-t5/t5-small sentence-transformers/all-mpnet-base-v2"""
MARKERS = ["<s>", "</s>", "<|endoftext|>", "<mask>", "word", "<new>", "<|tool|>", "[PAD]", "ab", "é x"]


def random_files(rng, model_type, classes):
    """The files that may lie beside a tokenizer.json, as any version of transformers may have written them."""

    # The encoders' classes fail if the unknown token is new, or if a token of their template has a space.
    unknown, markers = (["unk_token"], MARKERS) if classes is CLASSES else ([], MARKERS[:-1])

    def flags(*names):
        return {name: rng.random() < 0.4 for name in names if rng.random() < 0.6}

    def token(content, *more):
        return {"content": content, **flags("lstrip", "rstrip", "single_word", "normalized", *more)}

    def roles(**tag):
        names = rng.sample(
            ["bos_token", "eos_token", "sep_token", "pad_token", "mask_token", "image_token", *unknown], 3
        )
        chosen = zip(names[: rng.randrange(4)], rng.sample(markers, 3), strict=False)
        found = {name: rng.choice([text, text, token(text) | tag]) for name, text in chosen}
        if rng.random() < 0.3:
            found[rng.choice(["additional_special_tokens", "extra_special_tokens"])] = rng.sample(MARKERS, 2)
        return found

    settings = flags("add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "clean_up_tokenization_spaces")
    settings |= flags("do_lower_case", "tokenize_chinese_chars", "strip_accents")
    settings |= roles(__type="AddedToken") | {"model_max_length": float("inf")}
    for chance, more in [
        (0.8, {"tokenizer_class": rng.choice(classes)}),
        (0.5, {"added_tokens_decoder": {rng.randrange(2000): token(m, "special") for m in rng.sample(MARKERS, 4)}}),
        (0.1, {"split_special_tokens": True}),
        (0.1, {"extra_special_tokens": {"audio_token": rng.choice(MARKERS)}}),
        (0.1, {"pad_token": None}),
        (0.2, {"padding_side": rng.choice(["left", "right"]), "truncation_side": rng.choice(["left", "right"])}),
        (0.2, {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}),
        (0.3, {"model_max_length": rng.choice([77, 10**30])}),
    ]:
        settings |= more if rng.random() < chance else {}
    files = {
        "tokenizer_config.json": settings,
        "special_tokens_map.json": roles(),
        "added_tokens.json": {m: 1000 + i for i, m in enumerate(rng.sample(MARKERS, 2))},
    }
    present = {name: content for name, content in files.items() if rng.random() < 0.8}
    return present | {"config.json": {"model_type": model_type}}


BATCHES = [
    ({}, {}),
    ({"MaxLength": 12, "PadTo": 12}, {"max_length": 12, "truncation": True, "padding": "max_length"}),
    ({"Pairs": True, "PadToMultipleOf": 16, "PadSide": "left"}, {"pad_to_multiple_of": 16, "padding_side": "left"}),
    ({"Pairs": True, "MaxLength": 21}, {"max_length": 21, "truncation": True}),
    ({"Pairs": True, "MaxLength": 40}, {"max_length": 40, "truncation": True}),
]


def compare_with_autotokenizer(gotpu, tmp_path, sources, texts):
    jobs, wanted = [], []
    for source in sources:
        reference = AutoTokenizer.from_pretrained(source)
        tokens = reference(texts).input_ids
        want = {"Tokens": tokens, "Texts": [reference.decode(ids) for ids in tokens], "Batches": []}
        want["Bare"] = [reference.decode(ids, skip_special_tokens=True) for ids in tokens]
        want["MaxLength"] = reference.model_max_length if reference.model_max_length < 1e20 else 0
        job = {"Tokenizer": source, "Texts": texts, "Batches": []}
        own_padding = {}
        if reference.pad_token is None:
            reference.pad_token = own_padding["PadToken"] = reference.convert_ids_to_tokens(0)
        few, seconds = texts[:8], texts[2:8] + texts[2:4]
        for ours, theirs in BATCHES:
            pairs = seconds if "Pairs" in ours else None
            batch = reference(few, pairs, **{"padding": True} | theirs)
            types = batch.get("token_type_ids", [[0] * len(row) for row in batch.input_ids])
            job["Batches"].append({"Texts": few, "Options": ours | own_padding | {"Pairs": pairs}})
            want["Batches"].append({"IDs": batch.input_ids, "Mask": batch.attention_mask, "TypeIDs": types})
        jobs.append(job)
        wanted.append(want)
    for source, want, got in zip(sources, wanted, read_jobs(gotpu, tmp_path, jobs), strict=True):
        for name, theirs in want.items():
            assert got[name] == theirs, (source, name)


def random_folders(tmp_path, types, bases, classes):
    rng = random.Random(2)
    for i, model_type in enumerate(types):
        folder = tmp_path / f"{model_type}-{i}"
        folder.mkdir()
        rng.choice(bases).save(str(folder / "tokenizer.json"))
        for name, content in random_files(rng, model_type, classes).items():
            (folder / name).write_text(json.dumps(content))
        yield folder


MARKED = [*HARD[:3], HARD[6], *HARD[10:12], "<s>Hi</s> there<s> again", " ".join(MARKERS), "x".join(MARKERS[::-1])]


def test_a_folder_gives_what_autotokenizer_gives(gotpu, tmp_path):
    bases = [t for _, t in itertools.islice(pipelines(), 6)]
    folders = list(random_folders(tmp_path, 20 * TYPES + OTHER_TYPES.split(), bases, CLASSES))
    for name, base in itertools.islice(encoder_pipelines(), 3):
        types, classes = map(str.split, ENCODERS[name])
        folders += random_folders(tmp_path, 10 * types, [base], [*classes, "PreTrainedTokenizerFast"])
    compare_with_autotokenizer(gotpu, tmp_path, folders, MARKED)


def test_published_tokenizers_give_what_autotokenizer_gives(gotpu, tmp_path):
    word_list = tmp_path / "only-vocab"
    word_list.mkdir()
    for name in ["vocab.txt", "config.json", "tokenizer_config.json"]:
        shutil.copy(hf_hub_download("google-bert/bert-base-multilingual-cased", name), word_list)
    compare_with_autotokenizer(gotpu, tmp_path, [*REAL.split(), word_list], HARD + mixtures(100))


def test_one_text_of_a_pair_can_be_spared(gotpu, tmp_path):
    name, firsts, seconds = "google-bert/bert-base-uncased", [HARD[3], "why?"], ["so it goes", HARD[3]]
    reference, cases = (
        AutoTokenizer.from_pretrained(name),
        list(itertools.product(range(3, 16), ["only_first", "only_second"])),
    )
    jobs, wanted = [], []
    for (length, strategy), first, second in itertools.product(cases, firsts, seconds):
        options = {"Pairs": [second], "MaxLength": length, "Truncate": strategy}
        jobs.append({"Texts": [first], "Options": options})
        try:
            wanted.append(reference([first], [second], truncation=strategy, max_length=length).input_ids)
        except Exception as e:  # which is all that the reference library raises
            assert "too short" in str(e)
            wanted.append(None)
    [got] = read_jobs(gotpu, tmp_path, [{"Tokenizer": name, "Batches": jobs}])
    assert [batch["IDs"] for batch in got["Batches"]] == wanted
    assert None in wanted and any(wanted)
