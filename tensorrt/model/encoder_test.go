package model_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/model"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// test/test_encoders.py compares encoders with transformers and sentence-transformers.

const (
	tinyBERT = `{"model_type": "bert", "vocab_size": 9, "hidden_size": 8, "intermediate_size": 8,
		"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 40}`
	tinyWords = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nfilm\n##s\n"
)

func savedEncoder(t *testing.T) string {
	t.Helper()
	tensor.Seed(0)
	state := map[string]*tensor.Tensor{}
	state["embeddings.word_embeddings.weight"] = tensor.Randn(9, 8)
	state["embeddings.position_embeddings.weight"] = tensor.Randn(40, 8).Mul(0.1)
	state["embeddings.token_type_embeddings.weight"] = tensor.Randn(2, 8).Mul(0.1)
	const block = "encoder.layer.0."
	for _, name := range []string{"embeddings", block + "attention.output", block + "output"} {
		state[name+".LayerNorm.weight"], state[name+".LayerNorm.bias"] = tensor.Ones(8), tensor.Zeros(8)
	}
	for name := range strings.FieldsSeq("attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense output.dense") {
		state[block+name+".weight"], state[block+name+".bias"] = tensor.Randn(8, 8).Mul(0.3), tensor.Zeros(8)
	}
	return putFile(t, savedModel(t, tinyBERT, state), "vocab.txt", tinyWords)
}

func loadEncoder(t *testing.T, folder string, labels ...string) *model.Encoder {
	t.Helper()
	e, err := model.LoadEncoder(folder, model.EncoderOptions{Labels: labels})
	if err != nil {
		t.Fatal(err)
	}
	return e
}

// reviews returns texts of each length up to a count of words.
func reviews(count int) (texts []string) {
	for i := range count {
		texts = append(texts, strings.Repeat([]string{"good ", "bad ", "film "}[i%3], 1+i*5%count))
	}
	return texts
}

func TestAnEmbeddingDoesNotDependOnTheOtherTextsOrOnTraining(t *testing.T) {
	for _, mode := range []string{"strict", "fuse", "debug"} {
		newRuntime(t, "mode", mode)
		e, texts := loadEncoder(t, savedEncoder(t)), append(reviews(7), strings.Repeat("films ", 15))
		var alone []*tensor.Tensor
		for _, text := range texts {
			alone = append(alone, e.Forward(tensor.From([][]int{e.Tokenizer.Encode(text)})).Mean(1))
		}
		e.BatchSize = 5
		nn.Train(e)
		together := e.Embed(texts...)
		wantNear(t, mode, together, tensor.Cat(0, alone...))
		if together.RequiresGrad() || !e.Dropout.Training() {
			t.Errorf("in %s, Embed recorded gradients, or left training mode", mode)
		}
	}
}

func TestSimilarCallsOfEmbedShareExecutables(t *testing.T) {
	for _, mode := range []string{"strict", "fuse"} {
		newRuntime(t, "mode", mode)
		e := loadEncoder(t, savedEncoder(t))
		tpu.Synchronize()
		compiles := func(texts ...string) int {
			before := profiler.CacheAfterCompiles().Compiles
			e.Embed(texts...).Float32s()
			return profiler.CacheAfterCompiles().Compiles - before
		}
		first, longer := compiles("good", "bad film", "films"), compiles(reviews(9)[:3]...)
		// Another number of texts takes only the putting of their rows in order.
		more := compiles(reviews(4)...)
		if first == 0 || longer != 0 || more > 3 {
			t.Errorf("in %s, 3 texts took %d compiles, 3 longer ones %d, and 4 took %d", mode, first, longer, more)
		}
	}
}

func TestAnEncoderLeavesNoHandleToTheCollector(t *testing.T) {
	newRuntime(t)
	e := loadEncoder(t, savedEncoder(t), "relevance")
	live := func() int64 {
		tpu.Synchronize()
		return profiler.HBMNow().LiveBytes
	}
	before := live()
	e.Embed(reviews(40)...).Free()
	e.Classify("good")
	e.Rerank("good", "bad", "film")
	b := e.Tokenize("good", "bad films")
	logits := e.Logits(b)
	loss := logits.Sum()
	loss.Backward()
	logits.Free()
	loss.Free()
	b.Free()
	nn.ZeroGrad(e)
	if after := live(); after != before {
		t.Errorf("%d bytes were live, and now %d are", before, after)
	}
}

func TestANewHeadAndAnAdapterLearnInACompiledStep(t *testing.T) {
	newRuntime(t)
	e := loadEncoder(t, savedEncoder(t), "no", "yes")
	if n := nn.AttachLoRA(e, nn.LoRAOptions{Rank: 2, Targets: []string{"query", "value"}, TrainFully: []string{"pooler.dense", "classifier"}}); n != 2 {
		t.Fatalf("%d layers were adapted", n)
	}
	nn.Train(e)
	texts, opt := []string{"bad", "good", "bad films", "good films"}, optim.NewAdamW(nn.Parameters(e), 0.03)
	step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
		nn.ZeroGrad(e)
		loss := nn.CrossEntropy(e.Logits(model.Batch{IDs: in[0], Mask: in[1]}), in[2])
		loss.Backward()
		opt.Step()
		return []*tensor.Tensor{loss}
	})
	b, labels := e.Tokenize(texts...), tensor.From([]int{0, 1, 0, 1})
	for range 80 {
		step.Call(b.IDs, b.Mask, labels)
	}
	for i, p := range e.Classify(texts...) {
		if p.Label != e.Labels()[i%2] || p.Score < 0.9 {
			t.Errorf("%q is %v", texts[i], p)
		}
	}
}

func TestAnEncoderRunsOnTheDryBackendAndInOtherDTypes(t *testing.T) {
	newRuntime(t)
	folder := savedEncoder(t)
	newRuntime(t, "backend", "dry")
	e := loadEncoder(t, folder, "a", "b", "c")
	nn.Cast(e, tensor.BFloat16)
	e.Logits(e.TokenizePairs([]string{"good"}, []string{"bad"})).Sum().Backward()
	got := fmt.Sprint(e.Embed(reviews(50)...).Type(), e.Score([]string{"a"}, []string{"b"}).Shape(), e.Classifier.(*nn.Linear).Weight.Grad().Shape())
	if want := "bf16[50,8][1 3] [3 8]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnEncoderThatCannotRunIsRefusedBeforeItsWeightsAreFetched(t *testing.T) {
	newRuntime(t)
	with := func(setting string) string { return "{" + setting + "," + tinyBERT[1:] }
	modules := func(classes ...string) string {
		var listed []string
		for _, class := range classes {
			listed = append(listed, fmt.Sprintf(`{"path": %q, "type": "sentence_transformers.models.%s"}`, strings.TrimSuffix(class, "Transformer"), class))
		}
		return "[" + strings.Join(listed, ",") + "]"
	}
	usual := map[string]string{
		"config.json": tinyBERT, "vocab.txt": tinyWords, "modules.json": modules("Transformer", "Pooling", "Dense"),
		"Pooling/config.json": `{}`, "Dense/config.json": `{"in_features": 8, "out_features": 4}`,
	}
	for _, c := range []struct{ file, text, want string }{
		{"config.json", `{"model_type": "modernbert", "architectures": ["ModernBertModel"]}`, `transformers.AutoModel.from_pretrained("some/model")`},
		{"config.json", tinyConfigs["llama"], `model.LoadLanguageModel("some/model")`},
		{"config.json", with(`"position_embedding_type": "alibi"`), `the position_embedding_type "alibi" is not supported`},
		{"config.json", with(`"is_decoder": true`), "is_decoder is not supported"},
		{"config.json", with(`"hidden_act": "mish"`), `the activation "mish"`},
		{"config.json", with(`"pad_token_id": 9`), "the pad_token_id 9"},
		{"config.json", with(`"dtype": "int4"`), `the dtype "int4"`},
		{"config.json", with(`"quantization_config": {"quant_method": "gptq"}`), `"gptq"`},
		{"config.json", with(`"sbert_ce_default_activation_function": "my.Own"`), `the activation "my.Own"`},
		{"config.json", `{"model_type": "distilbert", "n_heads": 5}`, "a size of 768 does not make 5 heads"},
		{"modules.json", modules("Transformer", "Pooling", "LSTM"), "sentence_transformers.models.LSTM"},
		{"modules.json", strings.Replace(usual["modules.json"], `"Pooling"`, `"../outside"`, 1), "../outside"},
		{"Pooling/config.json", `{"pooling_mode": "median"}`, `the pooling_mode "median"`},
		{"Pooling/config.json", `{"pooling_mode": ["cls", "max"]}`, "takes 8 features to 4, and is given 16"},
		{"Dense/config.json", `{"use_residual": true}`, "use_residual"},
		{"Dense/config.json", usual["Dense/config.json"], "weights are read only from safetensors"},
		{"sentence_bert_config.json", `{"query_length": 32}`, "query_length is not supported"},
		{"config_sentence_transformers.json", `{"model_type": "SparseEncoder"}`, `"SparseEncoder"`},
		{"config_sentence_transformers.json", `{"default_prompt_name": "ask"}`, `the default_prompt_name "ask"`},
		{"tokenizer_config.json", `{"tokenizer_class": "BertJapaneseTokenizer"}`, `"BertJapaneseTokenizer"`},
	} {
		serveHub(t, func(w http.ResponseWriter, r *http.Request) {
			name := strings.Join(strings.Split(r.URL.Path, "/")[5:], "/")
			text, exists := usual[name]
			switch name {
			case "model.safetensors":
				t.Errorf("with %s, the weights were asked for", c.text)
			case c.file:
				text, exists = c.text, true
			}
			if !exists {
				w.Header().Set("X-Error-Code", "EntryNotFound")
				w.WriteHeader(http.StatusNotFound)
				return
			}
			w.Header().Set("ETag", strings.ReplaceAll(name, "/", "-"))
			http.ServeContent(w, r, name, time.Time{}, strings.NewReader(text))
		})
		_, err := model.LoadEncoder("some/model")
		wantRefusal(t, err, c.want)
	}
}

func TestWeightsThatDoNotFitAnEncoderTakeNoMemory(t *testing.T) {
	newRuntime(t)
	folder := savedEncoder(t)
	before := profiler.HBMAfterGC().LiveBytes
	_, err := model.LoadEncoder(putFile(t, folder, "config.json", `{"architectures": ["BertForSequenceClassification"],`+tinyBERT[1:]))
	wantRefusal(t, err, "classifier.weight")
	if profiler.HBMNow().LiveBytes != before {
		t.Error("memory was kept")
	}
}

func TestWrongCallsOfAnEncoderAndItsTokenizer(t *testing.T) {
	newRuntime(t)
	folder := savedEncoder(t)
	e, three := loadEncoder(t, folder), loadEncoder(t, folder, "a", "b", "c")
	unpadded, err := model.LoadTokenizer(filepath.Join("testdata", "tokenizer.json"))
	if err != nil {
		t.Fatal(err)
	}
	batch := func(o model.BatchOptions) func() { return func() { e.Tokenizer.EncodeBatch([]string{"good"}, o) } }
	for want, call := range map[string]func(){
		"there are no texts":                   func() { e.Embed() },
		`no prompt named "passage"`:            func() { e.EmbedAs("passage", "good") },
		"no head that classifies":              func() { e.Classify("good") },
		"a reranker has one label":             func() { three.Rerank("good", "bad") },
		"there are 1 first texts and 0 second": func() { three.Score([]string{"good"}, nil) },
		"has 40 positions, not 41":             func() { e.Forward(tensor.RandInt(0, 9, 1, 41)) },
		"must have the tokens' shape":          func() { e.Hidden(model.Batch{IDs: tensor.RandInt(0, 9, 2, 3), Mask: tensor.Ones(3)}) },
		"nil or a zero value":                  func() { new(model.Encoder).Embed("good") },
		"no token for padding":                 func() { unpadded.EncodeBatch([]string{"ab"}) },
		"no room for the 2 tokens":             batch(model.BatchOptions{MaxLength: 1}),
		"one text for each of the 1":           batch(model.BatchOptions{Pairs: []string{}}),
		"Truncate needs a MaxLength":           batch(model.BatchOptions{Truncate: "only_first"}),
		`not "middle"`:                         batch(model.BatchOptions{PadSide: "middle"}),
		`"<pad>" cannot pad`:                   batch(model.BatchOptions{PadToken: "<pad>"}),
		"more than the limit":                  batch(model.BatchOptions{PadTo: 1 << 40}),
		"a multiple of 8 would exceed":         batch(model.BatchOptions{MaxLength: 12, PadToMultipleOf: 8}),
	} {
		dispatchtest.WantError(t, call, want)
	}
	_, err = model.LoadEncoder(folder, model.EncoderOptions{Labels: []string{"a", "a"}})
	wantRefusal(t, err, "different names")
}

func TestAWordListMayBeSavedAsWindowsSavesIt(t *testing.T) {
	folder := putFile(t, t.TempDir(), "config.json", tinyBERT)
	putFile(t, folder, "vocab.txt", "\ufeff"+strings.ReplaceAll(strings.TrimSpace(tinyWords), "\n", "\r\n"))
	tokenizer, err := model.LoadTokenizer(folder)
	if err != nil {
		t.Fatal(err)
	}
	if got := tokenizer.EncodePair("[PAD] Göod", "films!"); !slices.Equal(got, []int{2, 0, 5, 3, 7, 8, 1, 3}) {
		t.Errorf("got %v", got)
	}
}
