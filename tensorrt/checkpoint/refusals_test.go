package checkpoint_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func length(n uint64) string { return string(binary.LittleEndian.AppendUint64(nil, n)) }

func safetensors(header, data string) string { return length(uint64(len(header))) + header + data }

func one(dtype, shape, offsets, data string) string {
	return safetensors(`{"a":{"dtype":"`+dtype+`","shape":[`+shape+`],"data_offsets":[`+offsets+`]}}`, data)
}

func npy(descr, shape, data string) string {
	header := "{'descr': " + descr + ", 'fortran_order': False, 'shape': (" + shape + "), }\n"
	return "\x93NUMPY\x01\x00" + length(uint64(len(header)))[:2] + header + data
}

// zipOf takes pairs of name and contents.
func zipOf(members ...string) string {
	var file bytes.Buffer
	z := zip.NewWriter(&file)
	for i := 0; i < len(members); i += 2 {
		w, _ := z.CreateHeader(&zip.FileHeader{Name: members[i]})
		_, _ = w.Write([]byte(members[i+1]))
	}
	_ = z.Close()
	return file.String()
}

const byteAt0 = `{"dtype":"U8","shape":[1],"data_offsets":[0,1]}`

var badFiles = [][2]string{
	{"", "the file is empty"},
	{"abc", "truncated"},
	{"just some words", "not a safetensors, .npy or .npz file"},
	{"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
	{"<!doctype html>", "a web page"},
	{"\x80\x02\x8a\nl\xfc\x9cF\xf9 j", "a pickle"},
	{length(1<<63) + "{}", "larger than the limit of 32.0 MiB"},
	{length(1<<30) + "{}", "larger than the limit of 32.0 MiB"},
	{length(100) + "{}", "truncated: it has 10 bytes, and its header describes 108"},
	{safetensors(`{"a":`, ""), "not a JSON object"},
	{safetensors(` null`, ""), "not a JSON object"},
	{safetensors("{\"\xff\":1}", ""), "not UTF-8"},
	{safetensors(`{"a":`+strings.Repeat("[", 1e5), ""), "not a JSON object"},
	{safetensors(`{"__metadata__":{"a":1}}`, ""), "not a table of texts"},
	{safetensors(`{"a":`+byteAt0+`,"a":`+byteAt0+`}`, "x"), `names "a" twice`},
	{safetensors(`{"a":`+byteAt0+`,"b":`+byteAt0+`}`, "x"), `"a" and "b" overlap`},
	{one("F32", "2", "0,8", "1234"), "truncated"},
	{one("F32", "1", "0,4", "12345"), "the last 1 bytes belong to no tensor"},
	{one("F32", "1", "1,5", "12345"), "before tensor \"a\" belong to no tensor"},
	{one("F32", "1000000,1000000", "0,4", "1234"), "takes 4000000000000 bytes"},
	{one("F32", "1000000,1000000", "0,4000000000000", "1234"), "truncated"},
	{one("F32", "4294967296,4294967296", "0,0", ""), "limit of 2^46"},
	{one("F32", "-1,-1", "0,4", "1234"), "negative size"},
	{one("F32", "1", "-4,0", "1234"), "data_offsets are [-4 0]"},
	{one("F32", "1.5", "0,4", "1234"), "whole numbers"},
	{one("U8", strings.Repeat("1,", 16)+"1", "0,1", "x"), "limit of 16"},
	{one("U8", strings.Repeat("1,", 3000)+"1", "0,1", "x"), "limit of 4.0 KiB"},
	{one("F6_E2M3", "4", "0,3", "123"), `"F6_E2M3" is not supported`},
	{one("F4", "3", "0,2", "12"), "not whole bytes"},
	{one("U64", "1", "0,8", length(1<<63)), "9223372036854775808 does not fit"},
	{`{"architectures": []}`, "it has no weight_map"},
	{`{"weight_map": {"a": "../a.safetensors"}}`, "outside the index's folder"},
	{`{"weight_map": {"a": "link/../a.safetensors"}}`, "outside the index's folder"},
	{`{"weight_map": {"a": "/a.safetensors"}}`, "outside the index's folder"},
	{`{"weight_map": {"a": "..\\a.safetensors"}}`, "outside the index's folder"},
	{`{"weight_map": {"a": "."}}`, "not a regular file"},
	{`{"weight_map": {"a": "gone"}}`, "a shard cannot be read"},
	{`{"weight_map": {"a": "file"}}`, "is the same file as"},
	{`{"weight_map": {"b": "shard"}}`, `places tensor "b" in "shard", which does not hold it`},
	{"\x93NUMPY\x01", "truncated"},
	{"\x93NUMPY\x04\x00\x00\x00", "version 4.0"},
	{"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit of 16.0 KiB"},
	{npy("'<f4'", "3,", "12345678"), "truncated"},
	{npy("'<f4'", "1,", "12345678"), "4 bytes follow"},
	{npy("'<f4'", "-1,", ""), "negative size"},
	{npy("'<f4'", "99999999999999999999,", ""), "limit of 2^46"},
	{npy("'<f4'", "__import__('os'),", ""), "the header needs"},
	{npy("'|O'", "1,", "\x80\x04"), "pickled"},
	{npy("'<U1'", "1,", "abcd"), "it holds text"},
	{npy("[('x', '<f4')]", "1,", "abcd"), "it holds records"},
	{npy("'<f16'", "0,", ""), `no tensor has the dtype "f16"`},
	{zipOf("a.npy", npy("'|u1'", "1,", "x"))[:90], "truncated"},
	{zipOf("a.npy", npy("'|u1'", "99999999999,", "x")), `array "a": the file is truncated`},
	{strings.Replace(zipOf("a.npy", npy("'|u1'", "3,", "xyz")), "xyz", "xyy", 1), "checksum"},
	{zipOf("a.npy", "not an array"), "not in the .npy format"},
	{zipOf("../a.npy", npy("'|u1'", "1,", "x")), "leads out"},
	{zipOf("model/data.pkl", ""), "torch.save"},
	{zipOf("model/archive_format", "pt2"), "model.LoadExported"},
	{zipOf("notes.txt", ""), "holds no .npy file"},
}

func TestBadFilesAreRefused(t *testing.T) {
	start(t)
	folder := t.TempDir()
	write(t, folder, "shard", one("U8", "1", "0,1", "x"))
	for _, bad := range badFiles {
		path := write(t, folder, "file", bad[0])
		_, err := checkpoint.Load(path)
		wantError(t, err, bad[1])
		wantError(t, err, path)
	}
	if live := liveHBM(); live != 0 {
		t.Errorf("they have left %d bytes in HBM", live)
	}
}

func TestFoldersWithoutACheckpoint(t *testing.T) {
	for name, want := range map[string]string{
		"config.json": "holds no .safetensors file", "pytorch_model.bin": "a pickle", "model-00001-of-00002.safetensors": "and no model.safetensors.index.json",
	} {
		_, err := checkpoint.Load(filepath.Dir(write(t, t.TempDir(), name, "")))
		wantError(t, err, want)
	}
}

func TestOneBadArrayLeavesTheOthers(t *testing.T) {
	start(t)
	f, err := checkpoint.Open(write(t, t.TempDir(), "a.npz", zipOf("names.npy", npy("'|O'", "1,", "?"), "x.npy", npy(`">u2"`, "2L,", "\x01\x00\x00\x02"))))
	check(t, err)
	defer f.Close()
	x, err := f.Tensor("x")
	check(t, err)
	wantSame(t, tensors{"x": x}, tensors{"x": tensor.From([]int32{256, 2})})
	_, err = f.Tensor("nanes")
	wantError(t, err, "did you mean names?")
}

func TestAnUnknownDTypeLeavesTheOtherTensors(t *testing.T) {
	start(t)
	folder := t.TempDir()
	shard := write(t, folder, "shard", safetensors(`{
		"a": {"dtype": "F6_E2M3", "shape": [2, 2], "data_offsets": [0, 3]},
		"a_scale": {"dtype": "U8", "shape": [1], "data_offsets": [3, 4]},
		"x": {"dtype": "U8", "shape": [1], "data_offsets": [4, 5]}}`, "1234\x07"))
	index := write(t, folder, "index", `{"metadata": {"best_loss": Infinity}, "weight_map": {"a": "shard", "x": "shard"}}`)
	quantized := func(path string) (*checkpoint.File, error) { return checkpoint.OpenQuantized(path, tensor.Float32) }
	for _, open := range []func(string) (*checkpoint.File, error){checkpoint.Open, quantized} {
		for _, path := range []string{shard, index} {
			f, err := open(path)
			check(t, err)
			x, err := f.Tensor("x")
			check(t, err)
			wantSame(t, tensors{"x": x}, tensors{"x": tensor.From([]uint8{7})})
			_, err = f.Tensor("a")
			wantError(t, err, `the dtype "F6_E2M3" is not supported`)
			check(t, f.Close())
		}
	}
}

func FuzzLoad(f *testing.F) {
	start(f, "capacity", "64MiB")
	folder := f.TempDir()
	write(f, folder, "shard", one("U8", "1", "0,1", "x"))
	for _, bad := range badFiles {
		f.Add([]byte(bad[0][:min(len(bad[0]), 500)]))
	}
	f.Add([]byte(strings.Replace(npy("'>c8'", "1, 2", "1234567812345678"), "False", "True ", 1)))
	f.Add([]byte(zipOf("a.npy", npy("'|b1'", "3,", "xyz"))))
	f.Add([]byte(safetensors(`{"a":{"dtype":"F8_E4M3","shape":[2,2],"data_offsets":[0,4]},"a_scale":{"dtype":"U8","shape":[2,1],"data_offsets":[4,6]}}`, "123456")))
	f.Add([]byte(safetensors(`{"a_blocks":{"dtype":"U8","shape":[1,1,16],"data_offsets":[0,16]},"a_scales":{"dtype":"F8_E8M0","shape":[1,1],"data_offsets":[16,17]}}`, "12345678123456789")))
	f.Fuzz(func(t *testing.T, contents []byte) {
		path := filepath.Join(folder, "file")
		check(t, os.WriteFile(path, contents, 0o600))
		tensor.Scope(func() {
			loaded, err := checkpoint.LoadQuantized(path, tensor.Float32)
			if err != nil && !strings.Contains(err.Error(), folder) {
				t.Errorf("the error names no file: %v", err)
			}
			for name, x := range loaded {
				if len(x.Complex128s()) != x.NumElements() {
					t.Errorf("%q has other elements than its shape", name)
				}
			}
		})
	})
}
