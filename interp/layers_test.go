package interp

import "testing"

const functionAsModule = `
type T = *tensor.Tensor
type Fn func(T) T
func (f Fn) Forward(x T) T { return f(x) }
func residual(inner nn.Module) Fn { return func(x T) T { return x.Add(inner.Forward(x)) } }
func scaled(by T) Fn { return func(x T) T { return x.Mul(by) } }
head := nn.NewLinear(2, 2)
func viaHead(x T) T { return head.Forward(x) }`

func TestALayerThatOnlyAFunctionHoldsIsAnError(t *testing.T) {
	n := open(t)
	n.run(functionAsModule)
	for function, hidden := range map[string]string{
		"residual(nn.NewLinear(2, 2))":                 "a captured layer",
		"residual(residual(nn.NewLinear(2, 2)))":       "a captured layer",
		"scaled(tensor.Ones(2).RequireGrad())":         "a captured layer or parameter",
		"Fn(nn.NewLinear(2, 2).Forward)":               "a captured layer",
		"Fn(func(x T) T { return head.Forward(x) })":   "head.weight",
		"Fn(func(x T) T { return viaHead(x).ReLU() })": "head.weight",
		"Fn(viaHead)": "head.weight",
		"Fn(nn.Module(nn.Sequential{head}).Forward)":    "a captured layer",
		"nn.Checkpointed{residual(nn.NewLinear(2, 2))}": "a captured layer",
	} {
		n.wantError("nn.Parameters(nn.Sequential{nn.ReLU{}, "+function+"})", `part "1"`, hidden)
	}
	n.run("nn.Freeze(head, func(string) bool { return true })\nnn.Parameters(Fn(viaHead))")
	n.wantError("nn.StateDict(Fn(viaHead))", "StateDict: the model is a function that uses head,")
	n.run("net := nn.Sequential{residual(nn.NewDropout(0.5))}\nnn.Parameters(net)")
	n.wantError("nn.Eval(net)", `Eval: the model's part "0" is a function`)
}

func TestFunctionsThatHideNoLayerAreAllowed(t *testing.T) {
	n := open(t)
	n.run(functionAsModule)
	n.want(`
var again Fn
again = func(x T) T { return again(x) }
net := nn.Sequential{head, residual(head), Fn(viaHead), Fn(head.Forward), scaled(tensor.Ones(2)), Fn((*tensor.Tensor).ReLU), Fn(nn.Tanh{}.Forward), again}
nn.Eval(net)
fmt.Println(len(nn.Parameters(net)), len(nn.StateDict(net)))`, "2 2\n")
	n.want("type Student struct { Teacher Fn `nn:\"-\"` }\nlen(nn.Parameters(Student{viaHead}))", "0")
}

func TestANameInFullSuggestsItsAbbreviations(t *testing.T) {
	n := open(t)
	n.wantError("nn.BinaryCrossEntropy(nil, nil)", "did you mean BCE or BCEWithLogits?")
	n.wantError("nn.MeanSquaredError(nil, nil)", "did you mean MSE?")
}
