package rewrite

// This file follows names from where they are used to where they are defined.

import (
	"go/ast"
	"go/token"
	"slices"
	"strconv"

	"github.com/gotpu/gotpu/internal/source"
)

// IntOf returns the value of an integer literal.
func IntOf(syntax ast.Node) (value int, ok bool) {
	literal, isLiteral := syntax.(*ast.BasicLit)
	if !isLiteral || literal.Kind != token.INT {
		return 0, false
	}
	n, err := strconv.ParseInt(literal.Value, 0, 64)
	return int(n), err == nil
}

// Literals lists the integer literals with a value, in the sources that are searched.
func (s *Sources) Literals(value int) (found []*Node) {
	for _, name := range s.names {
		for _, n := range s.unit(name).nodes {
			if is, ok := IntOf(n.Syntax); ok && is == value {
				found = append(found, n)
			}
		}
	}
	return found
}

// Resize returns the splices that change a size in an expression of a node: each literal that has the old
// value, there or in the definition of a name that it uses.
func (s *Sources) Resize(n *Node, size ast.Expr, from, to int) (splices []Splice) {
	ast.Inspect(size, func(part ast.Node) bool {
		holder, literal := n, part
		switch part := part.(type) {
		case *ast.FuncLit:
			return false
		case *ast.Ident:
			holder, literal = s.definition(n, part.Name)
		}
		if value, ok := IntOf(literal); ok && value == from {
			splices = append(splices, holder.Replace(literal, strconv.Itoa(to)))
		}
		return true
	})
	return splices
}

// definition returns the latest value that is given to a name before a node, with the node that gives it.
func (s *Sources) definition(use *Node, name string) (holder *Node, value ast.Node) {
	names := s.names
	if i := slices.Index(names, use.unit.name); i >= 0 {
		names = names[:i]
	}
	for _, unit := range slices.Backward(append(slices.Clip(names), use.unit.name)) {
		for _, n := range slices.Backward(s.unit(unit).nodes) {
			if n.unit == use.unit && n.firstLine > use.lastLine {
				continue
			}
			if value := valueGiven(n.Syntax, name); value != nil {
				return n, value
			}
		}
	}
	return nil, nil
}

// valueGiven returns the expression that an assignment or a declaration gives to a name, or nil.
func valueGiven(syntax ast.Node, name string) ast.Expr {
	var targets, values []ast.Expr
	switch d := syntax.(type) {
	case *ast.AssignStmt:
		targets, values = d.Lhs, d.Rhs
	case *ast.ValueSpec:
		values = d.Values
		for _, id := range d.Names {
			targets = append(targets, id)
		}
	}
	i := slices.IndexFunc(targets, func(target ast.Expr) bool {
		id, ok := target.(*ast.Ident)
		return ok && id.Name == name
	})
	if i < 0 || len(values) != len(targets) {
		return nil
	}
	return values[i]
}

// Running lists the statements of a cell that run any of some lines: those that have one, and those that
// mention a function which does. A program's are those of its main function.
func (s *Sources) Running(cell string, lines []source.Pos) (statements []*Node) {
	functions := s.functionsRunning(lines)
	for _, n := range s.statements(cell) {
		if _, isStatement := n.Syntax.(ast.Stmt); isStatement && functionDefined(n.Syntax) == "" && n.runs(lines, functions) {
			statements = append(statements, n)
		}
	}
	return statements
}

// runs reports whether a node has any of some lines, or mentions any of some functions.
func (n *Node) runs(lines []source.Pos, functions []string) bool {
	return slices.ContainsFunc(lines, n.Covers) || slices.ContainsFunc(functions, func(name string) bool { return Mentions(n.Syntax, name) > 0 })
}

// functionsRunning names those that run any of some lines, themselves or through others.
func (s *Sources) functionsRunning(lines []source.Pos) (functions []string) {
	for known := -1; known < len(functions); {
		known = len(functions)
		for _, unit := range s.names {
			for _, top := range s.unit(unit).tops {
				if name := functionDefined(top.Syntax); name != "" && !slices.Contains(functions, name) && top.runs(lines, functions) {
					functions = append(functions, name)
				}
			}
		}
	}
	return functions
}

// ComesFrom reports whether an expression of a node is a variable that is given its value on a line, or is
// the result of a function which runs that line.
func (s *Sources) ComesFrom(n *Node, value ast.Expr, line source.Pos) bool {
	if name, isName := value.(*ast.Ident); isName {
		holder, given := s.definition(n, name.Name)
		if holder == nil {
			return false
		}
		if holder.Covers(line) {
			return true
		}
		value = given.(ast.Expr)
	}
	call, isCall := value.(*ast.CallExpr)
	if !isCall {
		return false
	}
	called, _ := call.Fun.(*ast.Ident)
	if method, isMethod := call.Fun.(*ast.SelectorExpr); isMethod {
		called = method.Sel
	}
	return called != nil && slices.Contains(s.functionsRunning([]source.Pos{line}), called.Name)
}

// Times returns how often a cell would run a line, if its loops say that in numbers. Otherwise it returns 0.
func (s *Sources) Times(cell string, line source.Pos) int {
	statements := s.Running(cell, []source.Pos{line})
	if len(statements) != 1 {
		return 0
	}
	functions, times := s.functionsRunning([]source.Pos{line}), 1
	for _, n := range All[ast.Stmt](s) {
		_, isFor := n.Syntax.(*ast.ForStmt)
		_, isRange := n.Syntax.(*ast.RangeStmt)
		top := n.top()
		isRun := top == statements[0].top() || slices.Contains(functions, functionDefined(top.Syntax))
		if (isFor || isRange) && isRun && n.runs([]source.Pos{line}, functions) {
			times *= s.Turns(n)
		}
	}
	return max(times, 0)
}

func (n *Node) top() *Node {
	for n.Parent != nil {
		n = n.Parent
	}
	return n
}

func (s *Sources) statements(cell string) []*Node {
	u := s.unit(cell)
	for _, top := range u.tops {
		if f, ok := top.Syntax.(*ast.FuncDecl); ok && f.Name.Name == "main" && f.Recv == nil {
			return slices.DeleteFunc(slices.Clone(u.nodes), func(n *Node) bool { return n.Parent == nil || n.Parent.Syntax != ast.Node(f.Body) })
		}
	}
	return u.tops
}

// functionDefined returns the name of a function that is declared, or of a variable that is given a
// function, perhaps through a call such as Compile. Otherwise it returns "".
func functionDefined(syntax ast.Node) (name string) {
	var target ast.Expr
	switch d := syntax.(type) {
	case *ast.FuncDecl:
		return d.Name.Name
	case *ast.AssignStmt:
		target = d.Lhs[0]
	case *ast.DeclStmt:
		if specs := d.Decl.(*ast.GenDecl).Specs; len(specs) > 0 {
			if spec, ok := specs[0].(*ast.ValueSpec); ok {
				target = spec.Names[0]
			}
		}
	}
	id, named := target.(*ast.Ident)
	if !named {
		return ""
	}
	ast.Inspect(syntax, func(part ast.Node) bool {
		switch part := part.(type) {
		case *ast.FuncLit:
			name = id.Name
		case *ast.SelectorExpr:
			if part.Sel.Name == "Compile" {
				name = id.Name
			}
		}
		return name == ""
	})
	return name
}

// CallsOf lists the lines on which the sources call a method with any of some names.
func (s *Sources) CallsOf(names ...string) (lines []source.Pos) {
	for _, unit := range s.names {
		for _, n := range s.unit(unit).nodes {
			if method, ok := n.Syntax.(*ast.SelectorExpr); ok && slices.Contains(names, method.Sel.Name) {
				lines = append(lines, n.At())
			}
		}
	}
	return lines
}

// Counter returns the variable with which a loop counts from 0, and the expression that it counts up to.
// Either is "" if it is not known.
func (s *Sources) Counter(loop *Node) (index, count string) {
	switch l := loop.Syntax.(type) {
	case *ast.RangeStmt:
		key, named := l.Key.(*ast.Ident)
		if !named || key.Name == "_" {
			return "", ""
		}
		var limit ast.Node = l.X
		if name, ok := l.X.(*ast.Ident); ok {
			_, limit = s.definition(loop, name.Name)
		}
		call, isCall := limit.(*ast.CallExpr)
		if _, isInt := IntOf(limit); isInt || isCall && Mentions(call.Fun, "len") > 0 {
			return key.Name, loop.Text(l.X)
		}
	case *ast.ForStmt:
		first, _ := l.Init.(*ast.AssignStmt)
		test, _ := l.Cond.(*ast.BinaryExpr)
		if next, _ := l.Post.(*ast.IncDecStmt); first == nil || test == nil || next == nil || next.Tok != token.INC {
			return "", ""
		}
		if start, ok := IntOf(first.Rhs[0]); ok && start == 0 && test.Op == token.LSS {
			return loop.Text(first.Lhs[0]), loop.Text(test.Y)
		}
		return loop.Text(first.Lhs[0]), ""
	}
	return "", ""
}

// Turns returns how often a loop runs its body, if that is written as a number or as a name for one. Otherwise it returns 0.
func (s *Sources) Turns(loop *Node) int {
	var limit ast.Node
	switch l := loop.Syntax.(type) {
	case *ast.RangeStmt:
		limit = l.X
	case *ast.ForStmt:
		if _, count := s.Counter(loop); count != "" {
			limit = l.Cond.(*ast.BinaryExpr).Y
		}
	}
	if name, ok := limit.(*ast.Ident); ok {
		_, limit = s.definition(loop, name.Name)
	}
	turns, _ := IntOf(limit)
	return turns
}

// Declared lists the names that a statement declares, at any depth.
func Declared(syntax ast.Node) (names []string) {
	add := func(targets ...ast.Expr) {
		for _, target := range targets {
			if id, ok := target.(*ast.Ident); ok && id.Name != "_" {
				names = append(names, id.Name)
			}
		}
	}
	ast.Inspect(syntax, func(part ast.Node) bool {
		switch d := part.(type) {
		case *ast.AssignStmt:
			if d.Tok == token.DEFINE {
				add(d.Lhs...)
			}
		case *ast.RangeStmt:
			add(d.Key, d.Value)
		case *ast.ValueSpec:
			for _, id := range d.Names {
				add(id)
			}
		}
		return true
	})
	return names
}

// Has reports whether a cell mentions a name.
func (s *Sources) Has(cell, name string) bool {
	return slices.ContainsFunc(s.unit(cell).tops, func(n *Node) bool { return Mentions(n.Syntax, name) > 0 })
}

// First returns a cell's first statement, or nil.
func (s *Sources) First(cell string) *Node {
	for _, n := range s.statements(cell) {
		if _, isStatement := n.Syntax.(ast.Stmt); isStatement {
			return n
		}
	}
	return nil
}

// IsNillable reports whether a variable can be set to nil, unless it is defined by a struct's or an array's literal.
func (s *Sources) IsNillable(use *Node, name string) bool {
	_, value := s.definition(use, name)
	literal, isLiteral := value.(*ast.CompositeLit)
	if !isLiteral {
		return true
	}
	switch t := literal.Type.(type) {
	case *ast.ArrayType:
		return t.Len == nil
	case *ast.MapType:
		return true
	}
	return false
}

// IsCallOf reports whether a cell gives a variable the result of a method.
func (s *Sources) IsCallOf(cell, variable, method string) bool {
	return slices.ContainsFunc(s.statements(cell), func(n *Node) bool {
		call, isCall := valueGiven(n.Syntax, variable).(*ast.CallExpr)
		if !isCall {
			return false
		}
		called, isMethod := call.Fun.(*ast.SelectorExpr)
		return isMethod && called.Sel.Name == method
	})
}
