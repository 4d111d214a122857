package fit

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

// deepSeekV3 has the sizes of deepseek-ai/DeepSeek-V3.
const deepSeekV3 = `{"model_type": "deepseek_v3", "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
	"num_attention_heads": 128, "num_key_value_heads": 128, "vocab_size": 129280, "max_position_embeddings": 163840,
	"moe_intermediate_size": 2048, "n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1, "first_k_dense_replace": 3,
	"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "dtype": "bfloat16"}`

// BenchmarkAnswers holds a verdict to 5 s and a search to 60 s, each within 1 GB. No searched question fits as it is asked.
func BenchmarkAnswers(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(GCPercent))
	deepSeek := writeConfig(b, deepSeekV3)
	for _, c := range []struct{ name, line string }{
		{name: "8B-serve", line: qwen3 + " --chip v6e-4 --batch 512"},
		{name: "8B-train", line: qwen3 + " --train --chip v6e-8 --seq 8192 --batch 4"},
		{name: "DeepSeek-serve", line: deepSeek + " --chip tpu7x-1024 --mesh data=64,tp=16 --batch 512"},
		{name: "DeepSeek-train", line: deepSeek + " --train --chip tpu7x-1024 --seq 4096 --batch 4"},
	} {
		b.Run(c.name+"/verdict", func(b *testing.B) { holdTo(b, 5*time.Second, func() { ask(b, c.line+" --verdict-only") }) })
		b.Run(c.name+"/search", func(b *testing.B) {
			holdTo(b, 60*time.Second, func() {
				if r := ask(b, c.line); len(r.Plans) == 0 {
					b.Errorf("it has no plan: %+v", r.Verdict)
				}
			})
		})
	}
	b.Run("DeepSeek-accumulate/verdict", func(b *testing.B) {
		holdTo(b, 5*time.Second, func() {
			ask(b, deepSeek+" --train --chip v7x --mesh fsdp=16,expert=64 --seq 4096 --checkpoint --accumulate 16 --verdict-only")
		})
	})
}

func holdTo(b *testing.B, limit time.Duration, f func()) {
	for b.Loop() {
		f()
	}
	// All that Go has ever taken from the system, which is no less than its peak.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.Sys)/1e6, "MB")
	if each := b.Elapsed() / time.Duration(b.N); each > limit || memory.Sys > 1e9 {
		b.Errorf("it took %v and %d MB", each, memory.Sys/1e6)
	}
}

// BenchmarkDeviceCount compares 8,192 chips with 64, in turn.
func BenchmarkDeviceCount(b *testing.B) {
	var took [2]time.Duration
	for b.Loop() {
		for i, devices := range []string{"128", "16384"} {
			start := time.Now()
			ask(b, qwen3+" --train --seq 8192 --verdict-only --chip v7x --devices "+devices)
			took[i] += time.Since(start)
		}
	}
	ratio := float64(took[1]) / float64(took[0])
	b.ReportMetric(ratio, "many/few")
	if ratio > 1.5 {
		b.Errorf("128 times the devices took %.2f times as long", ratio)
	}
}
