package origin

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/ir"
)

// Sentence says where a NaN or an infinity came from. It has no full stop, and its subject is what the caller calls the number.
func (o *Origin) Sentence(subject string) string {
	if o.Kind == Unknown {
		return subject + " has no known origin, since it was made in a kernel that gotpu cannot look into, such as XLA's. " +
			"To find it, run the cells again in debug mode, or on the emulated backend"
	}
	text := o.cause(subject) + " " + o.place() + o.arithmetic()
	switch {
	case o.Infinity == nil:
		return text
	case o.Infinity.Kind == Unknown:
		return text + ", from an infinity whose origin is not known"
	case o.Infinity.Site == o.Site && o.Infinity.Kind == Computed && o.Infinity.Step() != "":
		return text + ". That op made the infinity too, as " + o.Infinity.Step()
	}
	return text + ". " + o.Infinity.Sentence("The infinity behind it")
}

// Clause is a short Sentence, without the place or the infinity behind a NaN. The origin must be known.
func (o *Origin) Clause(subject string) string { return o.cause(subject) + o.arithmetic() }

func (o *Origin) cause(subject string) string {
	if o.Presumed {
		subject += " probably"
	}
	switch o.Kind {
	case Data:
		return subject + " came in with the data that was sent from the host"
	case Literal:
		return fmt.Sprintf("%s began as a number that %s wrote", subject, o.op())
	}
	return fmt.Sprintf("%s began in %s", subject, o.op())
}

func (o *Origin) arithmetic() string {
	if step := o.Step(); step != "" {
		return ", as " + step
	}
	return ""
}

func (o *Origin) op() string {
	if o.Site.Backward {
		return "the gradient of aten." + o.Site.Op
	}
	return "aten." + o.Site.Op
}

// place gives the line and the module, and the cell that ran them if the line is in another.
func (o *Origin) place() string {
	text := "at " + o.Site.At.String()
	if o.Site.Module != "" {
		text += " in " + o.Site.Module
	}
	if strings.HasPrefix(o.Cell, "[") && o.Cell != o.Site.At.Unit {
		text += ", while " + o.Cell + " ran"
	}
	return text
}

var (
	operators = map[ir.Prim]string{ir.Add: "+", ir.Sub: "-", ir.Mul: "*", ir.Div: "/", ir.Rem: "%"}
	functions = map[ir.Prim]string{ir.Exp: "exp", ir.Expm1: "expm1", ir.Log1p: "log1p", ir.Sin: "sin", ir.Cos: "cos", ir.Pow: "pow", ir.ErfInv: "erfinv"}
)

// Step spells the arithmetic that made one such element, as "log(-0.5)" or "0 / 0". It is empty if that is not known.
func (o *Origin) Step() string {
	operands := make([]string, len(o.Operands))
	for i, x := range o.Operands {
		operands[i] = strings.TrimPrefix(strconv.FormatFloat(x, 'g', 4, 64), "+")
	}
	switch p := o.Prim; {
	case p.IsProduct():
		return "a sum of products"
	case (p.IsReduce() || p.IsScan() || p.IsScatter()) && p.Combiner() == ir.Mul:
		return "a product"
	case p.IsReduce() && p.Combiner() == ir.Add, p == ir.ScanSum, p == ir.ScatterAdd, p == ir.PoolSum, p == ir.PoolScatter:
		return "a sum"
	case len(operands) == 0:
		return ""
	case p == ir.Convert:
		return operands[0] + " in a dtype too narrow for it"
	case operators[p] != "":
		return strings.Join(operands, " "+operators[p]+" ")
	case functions[p] != "":
		return functions[p] + "(" + strings.Join(operands, ", ") + ")"
	}
	return o.Prim.String() + "(" + strings.Join(operands, ", ") + ")"
}
