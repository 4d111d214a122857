package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/tensorrt/serve"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

type serveFlags struct {
	options         serve.Options
	listen, keyFile string
	dtype           tensor.DType
	tp              int
	drain           time.Duration
	logRequests     bool
}

func (f *serveFlags) add(cmd *cobra.Command) {
	flags, o := cmd.Flags(), &f.options
	flags.StringVar(&f.listen, "listen", f.listen, "the `ADDRESS` to listen at; a port alone is on loopback, and 0 is a free one")
	flags.StringVar(&o.Name, "name", "", "the model's `NAME` in requests; the default is MODEL")
	flags.StringVar(&f.keyFile, "key-file", "", "the `FILE` that has the key which clients must send")
	flags.StringArrayVar(&o.Origins, "allow-origin", nil, "let the pages of an `ORIGIN`, such as http://localhost:3000, call the server. It may be repeated")
	flags.Func("dtype", "the weights' `DTYPE`: bf16, f16 or f32; the default is the model's", namedDTypeInto(&f.dtype, weightDTypes))
	flags.Func("tp", "split each layer among `N` devices", countInto(&f.tp, 1))
	flags.Func("max-batch", "run at most `N` sequences at once (default 32)", countInto(&o.MaxBatch, 1))
	flags.Func("max-queue", "let at most `N` more wait (default 256)", countInto(&o.MaxQueue, 1))
	flags.Func("max-length", "allow `N` tokens in a prompt and its reply; the default is the model's context, or the cache's size if that is less", countInto(&o.MaxLength, 2))
	flags.Func("max-body", "allow requests of this `SIZE` (default 4MiB)", bytesInto(&o.MaxBodyBytes))
	flags.Func("client-timeout", "cut off a client that stalls for this `TIME` (default 30s)", durationInto(&o.ClientTimeout))
	flags.Func("drain-timeout", "on SIGTERM, wait this `TIME` for requests to finish (default 30s)", durationInto(&f.drain))
	flags.Func("cache-tokens", "keep the keys and values of `N` tokens (default at most 16384, or --max-length)", countInto(&o.CacheTokens, 1))
	flags.Func("kv-dtype", "keep them as this `DTYPE`: int8, fp8, bf16, f16 or f32; the default is the weights'", namedDTypeInto(&o.CacheDType, cacheDTypes))
	flags.Func("page-size", "keep them in pages of `N` tokens (default 64)", countInto(&o.PageSize, 1))
	flags.Func("chunk-size", "read at most `N` tokens of prompts between two decode steps (default 256)", countInto(&o.ChunkSize, 1))
	flags.BoolVar(&o.NoPrefixSharing, "no-prefix-sharing", false, "read every prompt in full, so that no client can tell what others have sent")
	flags.BoolVar(&o.IgnoreConfig, "ignore-config", false, "take only the start and end tokens from the model's generation_config.json")
	flags.BoolVar(&f.logRequests, "log-requests", false, "print a line for each request, without its text")
	completeFiles(cmd, "key-file")
	completeWords(cmd, "dtype", weightDTypes...)
	completeWords(cmd, "kv-dtype", cacheDTypes...)
}

// asFlags rewords an error about the options in Go for the command line.
var asFlags = strings.NewReplacer(
	"MaxBatch", "--max-batch", "MaxSequences", "--max-batch", "MaxQueue", "--max-queue", "MaxLength", "--max-length",
	"CacheTokens", "--cache-tokens", "CacheDType", "--kv-dtype", "PageSize", "--page-size", "ChunkSize", "--chunk-size",
	"IgnoreConfig", "--ignore-config", "set Greedy or ", "set ",
)

func bytesInto(size *int64) func(string) error {
	return func(text string) (err error) {
		*size, err = units.ParseBytes(text)
		return err
	}
}

func durationInto(d *time.Duration) func(string) error {
	return func(text string) (err error) {
		if *d, err = time.ParseDuration(text); err != nil || *d < time.Millisecond {
			return fmt.Errorf("%q is not a time such as 30s or 2m", text)
		}
		return nil
	}
}

func countInto(count *int, least int) func(string) error {
	return func(text string) error {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || int(n) < least {
			return fmt.Errorf("%q is not a whole number from %d to %d", text, least, math.MaxInt32)
		}
		*count = int(n)
		return nil
	}
}

var (
	weightDTypes = []string{"bf16", "f16", "f32"}
	cacheDTypes  = []string{"int8", "fp8", "bf16", "f16", "f32"}
	dtypesByName = map[string]tensor.DType{
		"int8": tensor.Int8, "fp8": tensor.Float8E4M3FN, "bf16": tensor.BFloat16, "f16": tensor.Float16, "f32": tensor.Float32,
	}
	// shortDType gives PyTorch's names as the flags have them.
	shortDType = strings.NewReplacer("bfloat16", "bf16", "float16", "f16", "fp16", "f16", "float32", "f32", "fp32", "f32")
)

func namedDTypeInto(dtype *tensor.DType, names []string) func(string) error {
	return func(text string) error {
		name := shortDType.Replace(strings.ToLower(text))
		if !slices.Contains(names, name) {
			return fmt.Errorf("%q is not one of %s", text, strings.Join(names, ", "))
		}
		*dtype = dtypesByName[name]
		return nil
	}
}
