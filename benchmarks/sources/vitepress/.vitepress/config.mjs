export default { title: "Kettle", markdown: { math: true, lineNumbers: true } };
