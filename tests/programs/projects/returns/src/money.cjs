const policy = require("./policy.json");

exports.refundable = (total) => Math.round(total * (1 - policy.restockingFee) * 100) / 100;
