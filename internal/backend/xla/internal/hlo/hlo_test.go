package hlo

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// layer is a program that XLA has written: see testdata/make.py.
func layer(t *testing.T) []byte {
	code, err := os.ReadFile("testdata/layer.pb")
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func describe(m *Module) string {
	var text strings.Builder
	list := m.Entry.Instructions
	for _, in := range list {
		fmt.Fprint(&text, in.Type, " ", in.Opcode, in.Variety)
		if in.Opcode == "parameter" {
			fmt.Fprint(&text, " ", in.Number)
		}
		for _, id := range in.Operands {
			fmt.Fprint(&text, " %", slices.IndexFunc(list, func(other *Instruction) bool { return other.ID == id }))
		}
		for _, id := range in.Calls {
			fmt.Fprint(&text, " calls ", len(m.Computations[id].Instructions))
		}
		if in.ID == m.Entry.Root {
			text.WriteString(" ROOT")
		}
		fmt.Fprintf(&text, " %q\n", in.Origin)
	}
	return text.String()
}

func TestParseAgreesWithXLAsOwnText(t *testing.T) {
	// A u32[2,4] and the tuple have no Type of gotpu's, so they are given as their bytes.
	const want = `f32[2,3] parameter 0 "x"
f32[3,4] parameter 1 "weight"
f32[2,4] dot %0 %1 "jit(layer)/dot_general"
f32[2,4] fusionkLoop %2 calls 5 "jit(layer)/tanh"
bf16[2,4] fusionkLoop %3 calls 2 "jit(layer)/convert_element_type"
u8[32] fusionkLoop %3 calls 2 "jit(layer)/convert_element_type"
u8[48] tuple %4 %5 ROOT ""
`
	withConfig := protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), layer(t))
	for format, code := range map[string][]byte{"hlo": layer(t), "hlo_with_config": withConfig} {
		m, err := Parse(code, format)
		if err != nil {
			t.Fatal(format, err)
		}
		if got := describe(m); got != want {
			t.Errorf("%s: got\n%swant\n%s", format, got, want)
		}
	}
	if _, err := Parse(layer(t), "mlir"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("another format gave %v", err)
	}
}

func TestADamagedProgramIsRefusedOrHasValidTypes(t *testing.T) {
	code := layer(t)
	if _, err := Parse(code[:len(code)/2], "hlo"); err == nil {
		t.Error("half a program was read")
	}
	for at := range code {
		damaged := slices.Clone(code)
		damaged[at] ^= 0xff
		m, err := Parse(damaged, "hlo")
		if err != nil {
			continue
		}
		for _, in := range m.Entry.Instructions {
			if err := in.Type.Check(); err != nil {
				t.Fatalf("with byte %d changed: %v", at, err)
			}
		}
	}
}
